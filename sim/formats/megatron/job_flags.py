"""The sections other than `model` as Megatron's flags and environment."""

import math

from sim.formats.megatron import job_keys, patterns, sharding_keys
from sim.formats.megatron.flags import FlagValues
from sim.formats.megatron.job import Job
from sim.formats.megatron.recipe_flags import recipe_flags
from sim.formats.megatron.stages import LAYOUT, MICROBATCH_GROUP

_BLACKWELL = ("b200", "b300", "gb200", "gb300")


def job_flags(job: Job, benchmark: bool) -> FlagValues:
    """The flags that say how the model is trained. Only a `benchmark` forces balanced routing."""
    values = _layout(job) | _sharding(job) | _training(job) | recipe_flags(job)
    return values | _software(job) | _cuda_graphs(job) | (_dispatch(job, benchmark) if job.moe else {})


def environment(job: Job) -> dict[str, str]:
    """The environment variables without which Megatron refuses these flags, or loses their overlap."""
    variables, layout = {}, job.layout
    if job.fsdp or job.hides("ep"):  # whose streams need queues of their own
        variables["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"
    elif layout.tp * layout.cp > 1 and job.scenario.cluster.device.name not in _BLACKWELL:
        variables["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    if job.graphs:  # or else Megatron refuses an allocator with expandable segments
        variables["NCCL_GRAPH_REGISTER"] = "0"
    if job.offloaded_modules:  # TransformerEngine's later offload would move the weights too
        variables["NVTE_CPU_OFFLOAD_V1"] = "1"
    return variables


def _flag_value(meanings: dict[str, str] | dict[str, int], meaning: object) -> str | None:
    return next((value for value, meant in meanings.items() if meant == meaning), None)


def _layout(job: Job) -> FlagValues:
    layout, stages, group = job.layout, job.scenario.stage_layers, job.scenario.microbatch_group
    even = len(set(stages)) == 1
    cp_mode = "allgather" if job.sparse else layout.cp_mode
    return {
        "tensor-model-parallel-size": layout.tp,
        "pipeline-model-parallel-size": layout.pp,
        "num-virtual-stages-per-pipeline-rank": job.chunks
        if even and job.chunks > 1 and not job.hybrid
        else None,
        # A hybrid pattern holds its own stages.
        LAYOUT: None if even or job.hybrid else patterns.write_layout(stages, job.model.mtp_layers),
        MICROBATCH_GROUP: None if group == layout.pp else group,
        "no-overlap-p2p-communication": job.chunks > 1 and not job.overlaps("pp"),
        "context-parallel-size": layout.cp,
        "cp-comm-type": _flag_value(job_keys.CP_MODES, cp_mode) if layout.cp > 1 else None,
        "sequence-parallel": layout.sequence_parallel,
        "use-tp-pp-dp-mapping": layout.order == job_keys.PP_BEFORE_DP,
        "distribute-saved-activations": layout.partition_activations,
    }


def _sharding(job: Job) -> FlagValues:
    zero, training, replicas = job.layout.zero, job.training, job.scenario.shard_replicas
    values: FlagValues = {
        "use-distributed-optimizer": zero > 0,
        sharding_keys.INSTANCES: replicas if replicas > 1 else None,
        "grad-reduce-in-bf16": training.activation_dtype == training.grad_dtype == "bf16",
        "accumulate-allreduce-grads-in-fp32": training.precision == "fp16" and training.grad_dtype == "fp32",
    }
    if not job.fsdp:
        return values
    return values | {
        "use-megatron-fsdp": True,
        "data-parallel-sharding-strategy": _flag_value(sharding_keys.ZERO_STAGES, zero),
        "outer-dp-sharding-strategy": "no_shard" if replicas > 1 else None,
        "megatron-fsdp-main-grads-dtype": training.grad_dtype,
        "megatron-fsdp-grad-comm-dtype": training.reduce_dtype or training.grad_dtype,
        "ckpt-format": "fsdp_dtensor",
    }


def _training(job: Job) -> FlagValues:
    training = job.training
    moments = (
        None if training.optimizer == "adamw" else _flag_value(job_keys.MOMENT_DTYPES, training.optimizer)
    )
    full, modules = training.recompute == "full", training.recomputed_modules
    return {
        "seq-length": training.seq_len,
        "micro-batch-size": training.micro_batch,
        "global-batch-size": training.global_batch,
        "train-iters": math.ceil(training.tokens / job.scenario.tokens_per_step) if training.tokens else None,
        "optimizer": _flag_value(job_keys.OTHER_OPTIMIZERS, training.optimizer) or "adam",
        "use-precision-aware-optimizer": bool(moments or training.offload.optimizer),
        "exp-avg-dtype": moments,
        "exp-avg-sq-dtype": moments,
        "recompute-granularity": "full" if full else "selective" if modules else None,
        "recompute-method": "uniform" if full else None,
        "recompute-num-layers": 1 if full else None,
        "recompute-modules": modules or None,
    }


def _software(job: Job) -> FlagValues:
    software = job.software
    portable = software.attention == "flash" and software.portable_attention and not job.local
    return {
        "transformer-impl": "local" if job.local else "transformer_engine",
        "no-persist-layer-norm": job.local
        and job.model.norm == "rms",  # PyTorch's RMSNorm has no such kernel
        "attention-backend": "unfused" if software.attention == "naive" else "flash" if portable else None,
        "flash-attention-version": 2 if portable else None,
        **{flag: job.hides(kind) for kind, flag in job_keys.OVERLAP_FLAGS.items()},
        **{
            flag: (software.fuses(fusion) and not (fusion == "rope" and job.sparse)) != flag.startswith("no-")
            for fusion, flag in job_keys.fusion_flags(job.model.gated).items()
            if job.moe or not flag.startswith("moe-")
        },
        "cross-entropy-fusion-impl": software.loss_kind if software.loss_kind in ("native", "te") else None,
        "clip-grad": None if software.clip_gradients else 0.0,
    }


def _cuda_graphs(job: Job) -> FlagValues:
    if not (job.full_graph or job.graphs):
        return {}
    return {
        "cuda-graph-impl": "full_iteration" if job.full_graph else "transformer_engine",
        "cuda-graph-modules": tuple(sorted(job.graphs)) or None,
        "te-rng-tracker": True,
        "no-check-for-nan-in-loss-and-grad": job.full_graph,  # the check waits for the device
    }


def _dispatch(job: Job, benchmark: bool) -> FlagValues:
    software, flexible = job.software, job.dispatcher in ("deepep", "hybridep")
    sigmoid = job.moe is not None and job.moe.score_function != "softmax"
    return {
        "expert-model-parallel-size": job.layout.ep,
        "expert-tensor-parallel-size": job.layout.etp,
        "moe-token-dispatcher-type": "flex" if flexible else software.dispatcher,
        "moe-flex-dispatcher-backend": software.dispatcher if flexible else None,
        # DeepEP sends the weights in fp32, and the models with sigmoid scores compute them so.
        "moe-router-dtype": "fp32" if flexible or sigmoid else None,
        "moe-dispatch-fwd-dtype": "mxfp8" if software.dispatch_dtype == "fp8" else None,
        "moe-grouped-gemm": software.grouped_gemm,
        "moe-expert-capacity-factor": job.routing.capacity_factor,
        "moe-pad-expert-input-to-capacity": job.routing.pad,
        "moe-router-force-load-balancing": benchmark,
    }
