"""Hold stepsim's collectives and saved bytes against PyTorch's own, on a CPU with a fake process group."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed import pipelining
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch_transformer import Layer, stage

import sim
from sim.pipeline.pipeline import Pipeline
from sim.spec.scenario import Scenario

TOLERANCE = 0.02
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
SCHEDULES = {
    "1f1b": pipelining.Schedule1F1B,
    "gpipe": pipelining.ScheduleGPipe,
    "interleaved": pipelining.ScheduleInterleaved1F1B,
    "looped-bfs": pipelining.ScheduleLoopedBFS,
}
# The pattern of each c10d op, and which of its arguments is the whole buffer.
OPS = {
    "_allgather_base_": ("all_gather", 0),
    "_reduce_scatter_base_": ("reduce_scatter", 1),
    "allreduce_": ("all_reduce", 0),
}
JOB = {
    "model": {"layers": 8, "hidden": 64, "heads": 4, "kv_heads": 2, "ffn_hidden": 128, "vocab": 256},
    "cluster": {"device": "h100", "devices": 16},
    "layout": {"zero": 3},
    "training": {"seq_len": 8, "global_batch": 64},
    "routing": {"load": "balanced"},
    "software": "pytorch",
}
LAYERS = {
    "dense": {"ffn_hidden": 1792},
    "MoE": {"moe": {"experts": 8, "top_k": 2, "expert_hidden": 896}},
    "fine-grained MoE": {"moe": {"experts": 32, "top_k": 6, "expert_hidden": 192, "shared_hidden": 384}},
}
Collectives = Counter[tuple[str, int, float]]  # by pattern, ranks and bytes


class Recorder(TorchDispatchMode):
    """Counts the collectives that PyTorch issues."""

    def __init__(self) -> None:
        super().__init__()
        self.seen = Collectives()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := op.overloadpacket.__name__) == "recv_":
            args[0][0].detach().fill_(
                1
            )  # no peer sends, and stages vote with a 1 for the shapes that they were given
        elif op.namespace == "c10d" and name != "send":
            pattern, whole = OPS[name]
            group = next(
                dist.ProcessGroup.unbox(each) for each in args if isinstance(each, torch.ScriptObject)
            )
            size = sum(each.nbytes for each in args[whole]) if pattern == "all_reduce" else args[whole].nbytes
            self.seen[pattern, group.size(), size] += 1
        return op(*args, **kwargs or {})


def simulated_collectives(scenario: Scenario, pp_rank: int) -> Collectives:
    """The data-parallel collectives in a pipeline rank's program."""
    replicas = scenario.shard_replicas
    return Counter(
        (
            each["pattern"],
            replicas if each["group"] == "dp_replicate" else scenario.dp // replicas,
            each["bytes"],
        )
        for row in sim.program(scenario, pp_rank)
        if row["action"] in ("UNSHARD", "REDUCE_GRAD")
        for each in row["collectives"]
    )


def real_collectives(scenario: Scenario, pp_rank: int) -> Collectives:
    """Those of one real step on the first device of a pipeline rank."""
    layout, replicas, tokens = scenario.layout, scenario.shard_replicas, scenario.training.seq_len
    dist.init_process_group(
        "fake", store=FakeStore(), rank=pp_rank * scenario.dp, world_size=scenario.cluster.devices
    )
    mesh = init_device_mesh(
        "cpu", (layout.pp, replicas, scenario.dp // replicas), mesh_dim_names=("pp", "replicate", "shard")
    )
    modules = {index: _sharded(scenario, index, mesh) for index in range(pp_rank, layout.stages, layout.pp)}
    batch = torch.zeros(scenario.micro_batches, tokens, dtype=torch.long)
    schedule = _schedule(scenario, modules, mesh) if layout.pp > 1 else None
    with Recorder() as recorder:
        if schedule:
            schedule.step(*[batch] * (pp_rank == 0), target=batch if pp_rank == layout.pp - 1 else None)
        else:
            for each in batch.split(1):
                _loss(modules[0](each), each).backward()
    dist.destroy_process_group()
    return recorder.seen


def _sharded(scenario: Scenario, index: int, mesh: DeviceMesh) -> torch.nn.Module:
    """A stage under FSDP2, with each block a unit and the head kept, as torchtitan has it."""
    layout, last = scenario.layout, index == scenario.layout.stages - 1
    module = stage(scenario.model, scenario.stage_layers[index], index == 0, last)
    policy = MixedPrecisionPolicy(torch.bfloat16, DTYPES[scenario.training.reduce_dtype or "fp32"])
    options = {
        "mesh": mesh["replicate", "shard"] if scenario.shard_replicas > 1 else mesh["shard"],
        "mp_policy": policy,
    }
    for block in module:
        reshards = layout.reshards_after_forward and not (last and block is module[-1])
        fully_shard(block, reshard_after_forward=reshards, **options)
    return fully_shard(module, **options)


def _schedule(scenario: Scenario, modules: dict[int, torch.nn.Module], mesh: DeviceMesh) -> Any:
    model, count, shape = scenario.model, scenario.layout.stages, (1, scenario.training.seq_len)
    widths = [model.hidden] * (count - 1) + [model.vocab]
    edges = [torch.zeros(shape, dtype=torch.long)]
    edges += (torch.zeros(*shape, width, dtype=torch.bfloat16, requires_grad=True) for width in widths)
    stages = [
        pipelining.PipelineStage(
            module,
            index,
            count,
            torch.device("cpu"),
            edges[index],
            edges[index + 1],
            group=mesh.get_group("pp"),
        )
        for index, module in modules.items()
    ]
    return SCHEDULES[scenario.layout.schedule](
        stages if len(stages) > 1 else stages[0], scenario.micro_batches, _loss
    )


def _loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def sharded_jobs() -> Iterator[dict[str, Any]]:
    """The overrides of FSDP2 and HSDP jobs, with and without a pipeline."""
    pipelines = [
        (1, 1, "1f1b"),
        (2, 1, "1f1b"),
        (4, 1, "1f1b"),
        (2, 1, "gpipe"),
        (2, 2, "interleaved"),
        (2, 4, "interleaved"),
        (2, 4, "looped-bfs"),
    ]
    for (pp, vpp, name), (shard, dtype), reshard in product(
        pipelines, ((None, "fp32"), (2, "bf16")), (True, False)
    ):
        layout = {"pp": pp, "vpp": vpp, "schedule": name, "dp_shard": shard, "reshard_after_forward": reshard}
        yield {"layout": layout, "training.reduce_dtype": dtype}


def saved_bytes(scenario: Scenario) -> int:
    """The bytes of the distinct storages, but for weights, that autograd saves in one layer."""
    layer, training, storages = Layer(scenario.model).bfloat16(), scenario.training, {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor.detach()

    states = torch.randn(training.micro_batch, training.seq_len, scenario.model.hidden).bfloat16()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        layer(states.requires_grad_())
    weights = {each.untyped_storage().data_ptr() for each in layer.parameters()}
    return sum(storage.nbytes() for address, storage in storages.items() if address not in weights)


def check_collectives() -> bool:
    """Print how many pipeline ranks issue just the collectives of their program."""
    ranks = matched = collectives = 0
    for overrides in sharded_jobs():
        scenario = sim.load(JOB, overrides)
        for pp_rank in range(scenario.layout.pp):
            ours, theirs = simulated_collectives(scenario, pp_rank), real_collectives(scenario, pp_rank)
            ranks, matched, collectives = ranks + 1, matched + (ours == theirs), collectives + theirs.total()
            if ours != theirs:
                print(
                    f"{overrides}, rank {pp_rank}: only ours {ours - theirs}; only PyTorch's {theirs - ours}"
                )
    print(
        f"FSDP2 and HSDP: {matched} of {ranks} ranks match in kind, count and bytes ({collectives:,} calls)"
    )
    return matched == ranks


def check_saved_bytes() -> bool:
    """Print the error in each layer's saved bytes, with a fused LayerNorm and with an unfused RMSNorm."""
    errors = []
    for (name, ffn), norm in product(LAYERS.items(), ("layer", "rms")):
        model = {"layers": 1, "hidden": 512, "heads": 8, "kv_heads": 2, "norm": norm} | ffn
        unfused = {"software.fused": []} if norm == "rms" else {}
        scenario = sim.load(
            JOB, {"model": model, "training.seq_len": 256, "training.micro_batch": 2} | unfused
        )
        ours, theirs = Pipeline(scenario).blocks[0][1].saved.usual, saved_bytes(scenario)
        errors.append(ours / theirs - 1)
        print(f"Saved by a {name} layer, {norm} norm: {ours:,.0f} B against {theirs:,} B ({errors[-1]:+.1%})")
    return max(map(abs, errors)) <= TOLERANCE


def main() -> bool:
    """Run both checks."""
    torch.manual_seed(0)
    return all([check_collectives(), check_saved_bytes()])


if __name__ == "__main__":
    raise SystemExit(not main())
