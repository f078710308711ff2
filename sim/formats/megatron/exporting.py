"""A scenario as Megatron's flags."""

import json
import math
import shlex
from dataclasses import dataclass

from sim.formats.megatron import job_keys, patterns
from sim.formats.megatron.flags import SETTING
from sim.formats.megatron.model_keys import MLA_FLAGS
from sim.formats.megatron.obstacles import megatron_profile, obstacles
from sim.formats.megatron.stages import LAYOUT
from sim.spec.resolve import Document
from sim.spec.routing import LOAD_OF_KEY
from sim.spec.scenario import Scenario

# By name without the dashes. True is a switch; None and False are left out.
FlagValues = dict[str, object]

_CUDA_GRAPHS = {"partial": "transformer_engine", "full": "full_iteration"}
_FORCED_BALANCE = (
    "routing.load is balanced, so the flags force it with --moe-router-force-load-balancing. "
    "That is for benchmarks only: remove it before training a model."
)


@dataclass(frozen=True)
class Exported:
    """A scenario as Megatron's command line, with what it cannot express."""

    argv: tuple[str, ...]  # unquoted
    cannot_run: tuple[str, ...]  # what the flags leave out, or Megatron refuses
    notes: tuple[str, ...]
    script: str  # for a shell; it imports again


def export_megatron(scenario: Scenario) -> Exported:
    """The flags and launch script that run a scenario in Megatron-LM."""
    values = _model(scenario) | _layout(scenario) | _training(scenario) | _software(scenario)
    if scenario.model.moe:
        values |= _experts(scenario)
    flags = [
        _tokens(name, value) for name, value in values.items() if value is not None and value is not False
    ]
    cannot_run = obstacles(scenario)
    notes = [_FORCED_BALANCE] if values.get("moe-router-force-load-balancing") else []
    remarks = [scenario.name, *notes, *(f"Not in these flags: {sentence}" for sentence in cannot_run)]
    argv = tuple(token for flag in flags for token in flag)
    return Exported(argv, tuple(cannot_run), tuple(notes), _script(scenario, flags, remarks))


def _tokens(name: str, value: object) -> list[str]:
    if value is True:
        return [f"--{name}"]
    values = value if isinstance(value, tuple) else (value,)
    return [f"--{name}", *map(str, values)]


def _script(scenario: Scenario, flags: list[list[str]], remarks: list[str]) -> str:
    cluster = scenario.cluster
    each = math.gcd(cluster.devices, cluster.node_devices)
    launcher = f"torchrun --nnodes {cluster.devices // each} --nproc_per_node {each} pretrain_gpt.py"
    lines = ["#!/bin/bash", *(f"#  {' '.join(remark.split())}" for remark in remarks)]
    lines += [f"{SETTING}{key}={json.dumps(value)}" for key, value in _settings(scenario).items()]
    lines += ["# Add the rendezvous options, and flags for data, tokenizer and learning rate."]
    return "\n".join([*lines, " \\\n    ".join([launcher, *map(shlex.join, flags), '"$@"']), ""])


def _settings(scenario: Scenario) -> Document:
    """The keys that change the step time but have no flag: the network, the load and the seed."""
    written = scenario.inputs.document.get("cluster", {})
    settings = {
        f"cluster.{key}": value
        for key, value in written.items()
        if key not in ("name", "device", "devices") and value is not None
    }
    routing = scenario.routing
    if scenario.model.moe and (routing.load not in ("balanced", "typical") or routing.drift):
        settings["routing"] = routing.model_dump(
            mode="json", include={"load", "drift", *LOAD_OF_KEY}, exclude_none=True
        )
    return settings | ({"seed": scenario.seed} if scenario.seed else {})


def _model(scenario: Scenario) -> FlagValues:
    model, tp = scenario.model, scenario.layout.tp
    positions = "learned_absolute" if model.position_embeddings else "rope" if model.rotary else "none"
    dropout = 0.1 if model.dropout else 0.0
    return {
        "num-layers": model.layers,
        "hidden-size": model.hidden,
        "ffn-hidden-size": model.ffn_hidden,
        "num-attention-heads": model.heads,
        **_attention(scenario),
        "swiglu": model.gated,
        "normalization": "RMSNorm" if model.norm == "rms" else "LayerNorm",
        "disable-bias-linear": not model.ffn_bias,
        "add-qkv-bias": model.qkv_bias,
        "untie-embeddings-and-output-weights": not model.tied_embeddings,
        "position-embedding-type": positions,
        "max-position-embeddings": model.position_embeddings or scenario.training.seq_len,
        "hidden-dropout": dropout,
        "attention-dropout": dropout,
        "vocab-size": model.vocab,
        "make-vocab-size-divisible-by": math.gcd(128, model.vocab // tp) if model.vocab % tp == 0 else None,
        "padded-vocab-size": model.vocab if model.vocab % tp else None,
        "mtp-num-layers": model.mtp_layers or None,
    }


def _attention(scenario: Scenario) -> FlagValues:
    model, values = scenario.model, FlagValues()
    if model.mla:
        values |= {"multi-latent-attention": True, "q-lora-rank": model.mla.q_lora_rank}
        values |= {flag: getattr(model.mla, key) for key, (flag, _) in MLA_FLAGS.items()}
    else:
        values["kv-channels"] = model.head_dim
        if model.kv_heads != model.heads:
            values |= {"group-query-attention": True, "num-query-groups": model.kv_heads}
    if window := model.window:
        listed = patterns.write_layer_list([model.is_windowed(layer) for layer in range(model.layers)])
        values["window-size"] = f"{window.size - 1},0"
        values["window-attn-skip-freq"] = listed if window.full_at else window.full_every
    return values | {"qk-layernorm": model.qk_norm or model.mla is not None}


def _layout(scenario: Scenario) -> FlagValues:
    layout, stages = scenario.layout, scenario.stage_layers
    even, vpp = len(set(stages)) == 1, len(stages) // layout.pp
    fsdp = layout.zero > 1
    return {
        "tensor-model-parallel-size": layout.tp,
        "pipeline-model-parallel-size": layout.pp,
        "num-virtual-stages-per-pipeline-rank": vpp if even and vpp > 1 else None,
        LAYOUT: None if even else patterns.write_layout(stages, scenario.model.mtp_layers),
        "no-overlap-p2p-communication": vpp > 1 and not scenario.overlaps("pp"),
        "context-parallel-size": layout.cp,
        "cp-comm-type": _flag_value(job_keys.CP_MODES, layout.cp_mode) if layout.cp > 1 else None,
        "sequence-parallel": layout.sequence_parallel,
        "use-tp-pp-dp-mapping": layout.order == job_keys.PP_BEFORE_DP,
        "use-distributed-optimizer": layout.zero > 0,
        "use-megatron-fsdp": fsdp,
        "data-parallel-sharding-strategy": _flag_value(job_keys.ZERO_STAGES, layout.zero) if fsdp else None,
        "distribute-saved-activations": layout.partition_activations,
    }


def _flag_value(meanings: dict[str, str] | dict[str, int], meaning: object) -> str | None:
    return next((value for value, meant in meanings.items() if meant == meaning), None)


def _training(scenario: Scenario) -> FlagValues:
    training = scenario.training
    moments = (
        None if training.optimizer == "adamw" else _flag_value(job_keys.MOMENT_DTYPES, training.optimizer)
    )
    full, modules = training.recompute == "full", training.recomputed_modules
    return {
        "seq-length": training.seq_len,
        "micro-batch-size": training.micro_batch,
        "global-batch-size": training.global_batch,
        "train-iters": math.ceil(training.tokens / scenario.tokens_per_step) if training.tokens else None,
        training.activation_dtype: training.precision != "fp32",
        "fp8-format": "hybrid" if training.precision == "fp8" else None,
        "grad-reduce-in-bf16": training.activation_dtype == training.grad_dtype == "bf16",
        "accumulate-allreduce-grads-in-fp32": training.precision == "fp16" and training.grad_dtype == "fp32",
        "optimizer": "sgd" if training.optimizer == "sgd-momentum" else "adam",
        "use-precision-aware-optimizer": bool(moments),
        "exp-avg-dtype": moments,
        "exp-avg-sq-dtype": moments,
        "recompute-granularity": "full" if full else "selective" if modules else None,
        "recompute-method": "uniform" if full else None,
        "recompute-num-layers": 1 if full else None,
        "recompute-modules": modules or None,
    }


def _software(scenario: Scenario) -> FlagValues:
    software, layout, moe = scenario.software, scenario.layout, scenario.model.moe
    local = megatron_profile(scenario) == "megatron-2022"
    # Megatron refuses an overlap that has nothing to hide.
    idle = {"dp_param": layout.zero == 0, "tp": layout.tp == 1, "ep": layout.ep == 1}
    idle["shared_expert"] = not (moe and moe.shared_hidden)
    fusions = job_keys.fusion_flags(scenario.model.gated)
    return {
        "transformer-impl": "local" if local else "transformer_engine",
        "use-flash-attn": local and software.attention == "flash",
        "attention-backend": "unfused" if software.attention == "naive" else None,
        **{
            flag: scenario.overlaps(kind) and not idle.get(kind)
            for kind, flag in job_keys.OVERLAP_FLAGS.items()
        },
        **{
            flag: (fusion in software.fused) != flag.startswith("no-")
            for fusion, flag in fusions.items()
            if moe or not flag.startswith("moe-")
        },
        "cuda-graph-impl": _CUDA_GRAPHS.get(software.cuda_graphs),
        "clip-grad": None if software.clip_gradients else 0.0,
    }


def _experts(scenario: Scenario) -> FlagValues:
    model, moe, software, routing = scenario.model, scenario.model.moe, scenario.software, scenario.routing
    assert moe
    is_moe = [model.is_moe(layer) for layer in range(model.layers)]
    flexible = software.dispatcher in ("deepep", "hybridep")
    return {
        "num-experts": moe.experts,
        "moe-router-topk": moe.top_k,
        "moe-ffn-hidden-size": moe.expert_hidden,
        "moe-shared-expert-intermediate-size": moe.shared_hidden or None,
        "moe-layer-freq": None if all(is_moe) else patterns.write_layer_list(is_moe),
        "moe-router-num-groups": moe.groups,
        "moe-router-group-topk": moe.top_groups,
        "expert-model-parallel-size": scenario.layout.ep,
        "expert-tensor-parallel-size": scenario.layout.etp,
        "moe-token-dispatcher-type": "flex" if flexible else software.dispatcher,
        "moe-flex-dispatcher-backend": software.dispatcher if flexible else None,
        "moe-dispatch-fwd-dtype": "mxfp8" if software.dispatch_dtype == "fp8" else None,
        "moe-grouped-gemm": software.grouped_gemm,
        "moe-expert-capacity-factor": routing.capacity_factor,
        "moe-pad-expert-input-to-capacity": routing.pad,
        "moe-router-force-load-balancing": routing.load == "balanced",
    }
