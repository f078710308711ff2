"""The flags that a scenario cannot express: those refused, those reported and those that do not matter."""

import re
from contextlib import suppress
from typing import get_args

from sim.formats.megatron import sharding_keys, stages, unknowns
from sim.formats.megatron.flags import BEFORE_FLAGS, Flags, Unknown
from sim.formats.megatron.job_keys import CP_MODES, graph_scopes
from sim.spec.errors import ScenarioError
from sim.spec.software import GraphModule
from sim.spec.training import Recomputable

_REFUSED = {
    "hybrid-layer-pattern": "Mamba or other hybrid layers",
    "hybrid-override-pattern": "Mamba or other hybrid layers",
    "is-hybrid-model": "Mamba or other hybrid layers",
    "experimental-attention-variant": "linear or sparse attention",
    "linear-attention-type": "linear attention",
    "linear-attention-freq": "linear attention",
    "moe-latent-size": "experts in a latent space",
    "heterogeneous-layers-config-path": "layers of different shapes",
    "decoder-num-layers": "an encoder and a decoder",
}
# These change time or memory. Each maps to the values at which it does not.
_SWITCHES = """
    attention-output-gate cpu-offloading defer-embedding-wgrad-compute deepspeed delay-wgrad-compute
    deterministic-mode fine-grained-activation-offloading first-last-layers-bf16 fp32-residual-connection
    fp4-format fsdp-double-buffer ddp-bucket-size ddp-num-buckets moe-router-force-biased
    moe-router-padding-for-fp8 moe-router-padding-for-quantization optimizer-cpu-offload
    overlap-param-gather-with-optimizer-step reset-attention-mask use-nccl-ub use-sharp sft
    hierarchical-context-parallel-sizes moe-paged-stash rampup-batch-size step-batch-size-schedule
    moe-expert-rank-capacity-factor ddp-param-name-patterns-for-fp32-local-accumulation
    fp16-lm-cross-entropy
"""
_NEUTRAL: dict[str, tuple[str, ...]] = dict.fromkeys(_SWITCHES.split(), ()) | {
    "cp-comm-type": tuple(CP_MODES),
    "cpu-offloading-num-layers": ("0",),
    "cross-entropy-fusion-impl": ("native", "te"),
    "empty-unused-memory-level": ("0",),
    "fp8-recipe": ("delayed", "tensorwise"),
    "megatron-fsdp-main-params-dtype": ("fp32",),
    "megatron-fsdp-version": ("1",),
    "main-params-dtype": ("fp32",),
    "moe-combine-bwd-dtype": ("bf16",),
    "moe-flex-dispatcher-backend": ("deepep", "hybridep"),
    "optimizer": ("adam", "sgd"),
    "outer-dp-sharding-strategy": ("no_shard",),
    "recompute-modules": get_args(Recomputable),
}
# Words in the names of flags for data, schedules of the learning rate, logging, checkpoints and launchers.
_HARMLESS = re.compile(
    r"(^|-)(adam|aux|batch|beta|ckpt|container|coeff|data|dataloader|decay|dir|eps|epsilon|eval|exit|file|"
    r"finetune|gc|init|interval|load|log|logging|loss|lr|master|mmap|mpi|mscale|nnodes|nodes?|nproc|path|"
    r"profile|rdzv|rope|rotary|save|seed|split|standalone|tensorboard|tiktoken|timeout|timing|tokenizer|"
    r"train|vocab|wandb|warmup|workers|rng|persist|amax|mcore|experimental|position|clamp|offset|softmax|1p)(-|$)|"
    r"^moe-router-|^distributed-backend$|^kv-channels$|^recompute-|^exp-avg|^main-grads"
    r"|^use-distributed-optimizer$|^no-bias-(gelu|swiglu)-fusion$|-impl$"
)


def refuse_other_architectures(flags: Flags) -> None:
    """Raise if the flags ask for a kind of layer or of sharding that is not modelled."""
    for name, feature in _REFUSED.items():
        if flags.on(name):
            raise ScenarioError(f"--{name} asks for {feature}, which stepsim does not model")
    tp = flags.values.get("tensor-model-parallel-size", ["1"])
    for prefix, degree in (("", tp), ("expert-", flags.values.get("expert-tensor-parallel-size", tp))):
        # A log prints the tensor-parallel size here when the axis is not in use.
        if flags.on(name := f"{prefix}tensor-parallel-num-weight-shards") and flags.values[name] != degree:
            raise ScenarioError(f"--{name} asks for a further sharding axis, which stepsim does not model")
    if re.search("mamba|hybrid", " ".join(flags.values.get("spec", []))):
        raise ScenarioError("--spec asks for Mamba or other hybrid layers, which stepsim does not model")


def unmodelled(flags: Flags, devices: int | None) -> list[str]:
    """The flags, with their values, that change speed or memory in a way that the scenario leaves out."""
    names = [
        name
        for name, neutral in _NEUTRAL.items()
        if flags.on(name) and not (flags.values[name] and set(flags.values[name]) <= set(neutral))
    ]
    with suppress(Unknown):  # it is asked for elsewhere
        names += _partly_modelled(flags, devices)
    return [unknowns.shown(" ".join([f"--{name}", *flags.values[name]])) for name in dict.fromkeys(names)]


def _partly_modelled(flags: Flags, devices: int | None) -> list[str]:
    scopes, instances = graph_scopes(flags), sharding_keys.INSTANCES
    other_scopes = not scopes <= {"full_iteration", *get_args(GraphModule)}
    dropless = flags.count("num-experts", 0, least=0) and not flags.on("moe-pad-expert-input-to-capacity")
    of_layers = flags.text("cuda-graph-impl") in ("local", "transformer_engine") and not scopes
    full = flags.text("recompute-granularity") == "full"
    blocks, chunk = flags.text("recompute-method") == "block", flags.count("recompute-num-layers", 0, least=0)
    differs = {
        "cp-comm-type": len(set(flags.words("cp-comm-type"))) > 1,
        "exp-avg-sq-dtype": flags.text("exp-avg-sq-dtype", "fp32") != flags.text("exp-avg-dtype", "fp32"),
        "recompute-num-layers": full and (chunk < max(stages.stage_layers(flags)) if blocks else chunk > 1),
        instances: devices and flags.count(instances, 1) > 1 and not sharding_keys.dp_shard(flags, devices),
        "cuda-graph-impl": of_layers and dropless,  # the scenario captures what it can of them
        "cuda-graph-modules": other_scopes,
        "cuda-graph-scope": other_scopes,
        stages.LAYOUT: flags.on(stages.LAYOUT) and "m" in "".join(stages.layout_stages(flags)[:-1]),
    }
    return [name for name, wrong in differs.items() if wrong and flags.on(name)]


def doubts(flags: Flags) -> list[str]:
    """Notes on what a script holds beyond the flags that were read; ask after reading them."""
    strange, unknown = [], []
    switches = flags.read - flags.valued - _NEUTRAL.keys()
    for name, values in flags.values.items():
        if name != BEFORE_FLAGS and name not in flags.read and not _HARMLESS.search(name):
            strange.append(f"--{name}")
        trailing = values if name in switches else values[1:]
        unknown += [word for word in trailing if word == unknowns.marks(word)]
    found = {"Taken not to affect speed": strange, "Taken to hold no flags": map(unknowns.shown, unknown)}
    return [f"{label}: {text}" for label, words in found.items() if (text := " ".join(dict.fromkeys(words)))]
