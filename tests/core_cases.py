"""Small scenarios in round numbers, so that answers can be worked out by hand."""

import math
import random
from contextlib import suppress
from typing import get_args

import pytest

import sim
from sim.pipeline import schedules
from sim.spec.layout import Layout
from sim.spec.software import Overlap, Software
from sim.spec.training import Training

PEAK, HBM = 100e12, 1e12
UP, OUT = 100e9, 10e9  # bytes a second on the scale-up and scale-out fabrics
LAYERS, HIDDEN, HEADS, FFN, VOCAB, SEQ = 2, 512, 8, 2048, 1024, 1024
EXPERTS, TOP_K, EXPERT_HIDDEN = 8, 2, 256
MOE = {"model.moe": {"experts": EXPERTS, "top_k": TOP_K, "expert_hidden": EXPERT_HIDDEN}}
MLA = {
    "q_lora_rank": 96,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 32,
}
TRAFFIC = ("tp", "cp", "ep", "pp", "dp")
SCHEDULES = tuple(schedules.SCHEDULES)
OVERLAPS = get_args(Overlap)
DISPATCHERS = get_args(Software.model_fields["dispatcher"].annotation)

TOY = {
    "model": {"layers": LAYERS, "hidden": HIDDEN, "heads": HEADS, "ffn_hidden": FFN, "vocab": VOCAB},
    "cluster": {
        "device": {
            "flops": {"bf16": "100 TFLOP/s", "fp8": "200 TFLOP/s", "fp32": "25 TFLOP/s"},
            "memory": "80 GB",
            "memory_bandwidth": "1 TB/s",
        },
        "devices": 1,
        "scale_up": {"size": 8, "bandwidth": "100 GB/s", "latency": "0 us"},
        "scale_out": {"bandwidth": "10 GB/s", "latency": "0 us"},
    },
    "training": {"seq_len": SEQ, "global_batch": 1},
    "software": "ideal",
    "routing": {"load": "balanced"},
}
# A host, efficiency curves and transfers that slow compute, with constants that no fit will move.
REALISTIC = {
    "software.exact": False,
    "software.clip_gradients": True,
    "software.costs": {
        "launch_time": "5 us",
        "collective_launch_time": "10 us",
        "dispatch_launch_time": "10 us",
        "expert_launch_time": "2 us",
        "sync_time": "20 us",
        "action_time": "30 us",
        "step_overhead": "100 us",
        "collective_compute_share": 0.1,
        "dispatch_compute_share": 0.2,
    },
}
SHORT = {
    "cluster": "devices scale_up scale_out graph slow_devices slow_links",
    "layout": " ".join(Layout.model_fields),
    "training": " ".join(Training.model_fields),
    "routing": "load exponent trace capacity_factor pad placement redundant_experts",
    "software": "attention overlap dispatcher dispatch_dtype framework loss",
    "model": "layers",
}
_DOTTED = {key: f"{section}.{key}" for section, keys in SHORT.items() for key in keys.split()}


def toy(*layers, **keys):
    """TOY with these dotted overrides, then keys by their last name. By default one micro-batch a replica."""
    changes = {key: value for layer in layers for key, value in layer.items()}
    changes |= {_DOTTED[key]: value for key, value in keys.items()}
    shared = math.prod(changes.get(f"layout.{axis}", 1) for axis in ("tp", "cp", "pp"))
    changes.setdefault("training.global_batch", max(1, changes.get("cluster.devices", 1) // shared))
    return sim.load(TOY, changes)


def simulated(*layers, **keys):
    return sim.simulate(toy(*layers, **keys))


def vpp_of(schedule):
    """Two chunks, for a schedule that takes `layout.vpp`."""
    return 1 if schedules.SCHEDULES[schedule].chunks else 2


def close(expected, rel=1e-9):
    return pytest.approx(expected, rel=rel, abs=1e-15)


def drawn(seed, most_devices=16, odd=False):
    """The overrides of a valid random scenario. `odd` adds the smallest sizes and the rarest settings."""
    rng = random.Random(seed)
    while True:
        changes = _draw(rng, most_devices) | (_oddities(rng) if odd else {})
        with suppress(sim.ScenarioError):
            if changes["cluster.devices"] <= most_devices and toy(changes):
                break
    with suppress(sim.ScenarioError):
        if toy(more := changes | _sharding(rng)):
            return more
    return changes


def _draw(rng, most_devices):
    pick = rng.choice
    moe, schedule = rng.random() < 0.7, pick(SCHEDULES)
    tp, cp, pp = pick([1, 1, 2]), pick([1, 1, 1, 2]), pick([1, 2, 2, 3, 4])
    ep, etp = (pick([1, 2, 2, 4, 4, 8]), pick([1, 1, 1, 2])) if moe else (1, 1)
    devices = math.lcm(tp * cp, ep * etp) * pp * pick([1, 2, 2, 3, 4] + [8] * (most_devices > 16))
    vpp = vpp_of(schedule)
    batches = 2 * pp if schedule.startswith("dual") else pp * pick([1, 2]) if vpp > 1 else pick([1, 2, 3, 4])
    changes = {
        "seed": rng.randrange(100),
        "model.layers": pp * (schedules.SCHEDULES[schedule].chunks or vpp) + pick([0, 0, 1]),
        "model.tied_embeddings": rng.random() < 0.2,
        "cluster.devices": devices,
        "cluster.scale_up": {"size": pick([1, 2, 4, 4, 8]), "latency": pick(["0 us", "1 us"])},
        "cluster.scale_up.kind": pick(["switch", "switch", "switch", "mesh", "torus"]),
        "cluster.scale_out": {"kind": pick(["rail", "fat-tree"]), "latency": pick(["0 us", "5 us"])},
        "layout": {"vpp": vpp, "ep": ep, "etp": etp, "schedule": schedule, "zero": pick([0, 1, 1, 2, 3])},
        "layout.tp": tp,
        "layout.cp": cp,
        "layout.pp": pp,
        "layout.sequence_parallel": moe or rng.random() < 0.5,
        "layout.cp_mode": pick(["ring", "alltoall", "allgather"]),
        "training.global_batch": batches * devices // (tp * cp * pp),
        "training.recompute": pick(["none", "none", "selective", "full"]),
        "software.overlap": [kind for kind in OVERLAPS if rng.random() < 0.5],
        "software.dispatcher": pick(DISPATCHERS),
    }
    if moe:
        changes |= MOE | {"model.moe.shared_hidden": pick([0, 256])}
        changes["routing"] = pick(
            [{"load": "balanced"}, {"load": "uniform"}, {"load": "zipf", "exponent": 1}]
        )
    if rng.random() < 0.5:
        changes |= REALISTIC
    if rng.random() < 0.3:
        changes["cluster.scale_out"] |= {"nodes_per_leaf": pick([1, 2]), "oversubscription": pick([2, 4])}
    if rng.random() < 0.3:
        changes["cluster.slow_devices"] = {
            rng.randrange(devices): pick([1.5, 3]) for _ in range(pick([1, 3]))
        }
    if rng.random() < 0.25:
        link = {"rank": rng.randrange(devices), "fabric": pick(["scale_up", "scale_out"]), "factor": 3}
        changes["cluster.slow_links"] = [link]
    return changes


def _sharding(rng):
    pick = rng.choice
    return {
        "software.framework": pick(["generic", "megatron", "pytorch", "deepspeed"]),
        "layout.dp_shard": pick([None, None, 1, 2]),
        "layout.reshard_after_forward": pick([None, True, False]),
        "training.reduce_dtype": pick([None, "bf16"]),
    }


def _oddities(rng):
    pick = rng.choice
    choices = {
        "training.seq_len": pick([1, 2, 4, 8, 12, 100_000]),
        "training.precision": pick(["fp32", "fp16", "fp8"]),
        "training.optimizer": pick(["adamw-bf16", "adamw-8bit", "sgd-momentum"]),
        "training.recompute": rng.sample(
            ["core_attn", "layernorm", "moe_act", "mla_up_proj", "mlp", "moe", "shared_experts"], 2
        ),
        "training.tokens": "1T",
        "model.layers": pick([1, 2, 7]),
        "model.vocab": pick([1, 50257]),
        "model.kv_heads": pick([1, 2]),
        "model.mla": MLA | {"q_lora_rank": pick([None, 96])},
        "model.mtp_layers": pick([1, 2]),
        "model.window": {
            "size": pick([1, 100, 10**6]),
            "full_every": pick([None, 2]),
            "chunked": pick([True, False]),
        },
        "model.dropout": True,
        "model.gated": False,
        "model.norms_per_layer": 4,
        "model.moe.top_k": pick([1, 8]),
        "model.moe.dense_layers": 1,
        "model.moe.groups": pick([2, 4, 8]),
        "cluster.scale_up.size": pick([3, 5, 6, 72]),
        "cluster.scale_out.leaves_per_pod": 2,
        "cluster.scale_out.nodes_per_leaf": pick([1, 3, [1, 2, 64]]),
        "cluster.slow_links": [
            {"rank": rng.randrange(4), "fabric": pick(["scale_up", "scale_out"]), "dead": True}
        ],
        "layout.order": pick(["tp-pp-dp", "dp-tp-cp-ep-pp", "cp-tp-dp-ep-pp", "pp-tp-cp-ep-dp"]),
        "layout.stage_layers": None,
        "layout.partition_activations": True,
        "layout.prefetch_layers": 3,
        "routing": {"load": "dirichlet", "concentration": pick([1e-3, 1]), "drift": pick([0, 5])},
        "routing.capacity_factor": pick([0.01, 1, 100]),
        "routing.placement": pick(["round-robin", "balanced"]),
        "routing.redundant_experts": pick([4, 8]),
        "software.attention": "naive",
        "software.dispatch_dtype": "fp8",
        "software.grouped_gemm": False,
        "software.cuda_graphs": pick(["partial", "full"]),
        "software.all_reduce": pick(["auto", "tree", "hierarchical"]),
        "software.fused": [],
        "software.async_tp_gradient": True,
        "software.scatter_pipeline_sends": True,
    }
    chosen = {key: value for key, value in choices.items() if rng.random() < 0.2}
    if "model.moe.groups" in chosen:
        chosen["model.moe.top_groups"] = pick([1, 2])
    if "routing.capacity_factor" in chosen:
        chosen["routing.pad"] = pick([True, False])
    if "layout.stage_layers" in chosen:
        counts = [pick([0, 0, 1, 2]) for _ in range(pick([2, 4]))]
        chosen |= {"layout.stage_layers": counts, "model.layers": sum(counts)}
    return chosen
