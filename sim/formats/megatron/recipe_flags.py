"""Precision, offload and packed documents as Megatron's flags."""

from sim.formats.megatron.flags import FlagValues
from sim.formats.megatron.job import Job
from sim.formats.megatron.recipe_keys import BF16_LAYER_FLAGS, DOCUMENT_MASKS, FINE_GRAINED, FP8_RECIPES


def recipe_flags(job: Job) -> FlagValues:
    """The flags of these three."""
    return _precision(job) | _offload(job) | {DOCUMENT_MASKS: job.training.documents is not None}


def _precision(job: Job) -> FlagValues:
    training = job.training
    values: FlagValues = {training.activation_dtype: training.precision != "fp32"}
    if job.fp8:
        # With one scale a tensor, that is tensorwise: delayed cannot recompute layernorm or moe_act.
        recipe = next(name for name, precision in FP8_RECIPES.items() if precision == training.precision)
        values |= {
            "fp8-format": "hybrid" if training.precision == "fp8" else "e4m3",
            "fp8-recipe": recipe,
            "fp8-param-gather": job.fp8_weights,
            "reuse-grad-buf-for-mxfp8-param-ag": job.fp8_weights and recipe == "mxfp8" and not job.fsdp,
            "fp8-output-proj": training.precision_of.get("head") == recipe == "mxfp8",
        }
    elif job.quantized:
        values |= {"fp4-format": "e2m1", "fp4-recipe": "nvfp4"}
    if any(job.bf16_layers):
        values |= {"first-last-layers-bf16": True} | dict(zip(BF16_LAYER_FLAGS, job.bf16_layers, strict=True))
    return values


def _offload(job: Job) -> FlagValues:
    modules, share = job.offloaded_modules, job.training.offload.optimizer
    return {
        "cpu-offloading-num-layers": job.offloaded_layers or None,
        FINE_GRAINED: bool(modules),
        "offload-modules": modules or None,
        # A full graph needs a limit, and the scenario has two layers' tensors on the device.
        "fine-grained-offloading-max-inflight-offloads": 2 if modules and job.full_graph else None,
        "optimizer-cpu-offload": share > 0,
        "optimizer-offload-fraction": share or None,
    }
