"""What a scenario asks for that Megatron's flags cannot give."""

from sim.formats.megatron.job_keys import PP_BEFORE_DP, fusion_flags, software_preset
from sim.spec.layout import MEGATRON_ORDER
from sim.spec.scenario import Scenario

_MEGATRON_PROFILES = ("megatron-core", "megatron-2022")


def megatron_profile(scenario: Scenario) -> str:
    """The name of the Megatron software profile that the exported flags run as."""
    return "megatron-2022" if scenario.software.name == "megatron-2022" else "megatron-core"


def obstacles(scenario: Scenario) -> list[str]:
    """A sentence for each setting that the flags leave out or that Megatron refuses.

    Each function below maps its sentences to the conditions under which they apply.
    """
    found = (
        _model(scenario) | _layout(scenario) | _training(scenario) | _overlap(scenario) | _software(scenario)
    )
    return [sentence for sentence, applies in found.items() if applies]


def _model(scenario: Scenario) -> dict[str, object]:
    model, routing, tp = scenario.model, scenario.routing, scenario.layout.tp
    return {
        "model.norms_per_layer: the flags give two norms a layer.": model.norms_per_layer != 2,
        "model.window.chunked: the flags give a sliding window.": model.window and model.window.chunked,
        "model: one flag gives QKV, output and FFN biases together; only QKV biases can stand alone.": (
            model.output_bias != model.ffn_bias or (model.ffn_bias and not model.qkv_bias)
        ),
        "model.qk_norm: under MLA the flag stands for the latent norms.": model.mla and model.qk_norm,
        "model.mtp_layers: MTP excludes a position table.": model.mtp_layers and model.position_embeddings,
        f"model.vocab: tp = {tp} does not divide {model.vocab}; pad the vocabulary.": model.vocab % tp,
        "routing.placement: Megatron places experts in order.": (
            model.moe and routing.placement != "contiguous"
        ),
        "routing.redundant_experts: Megatron has no redundant experts.": (
            model.moe and routing.redundant_experts
        ),
    }


def _layout(scenario: Scenario) -> dict[str, object]:
    layout = scenario.layout
    return {
        f"layout.schedule: Megatron has 1f1b and interleaved, not {layout.schedule}.": (
            layout.schedule not in ("1f1b", "interleaved")
        ),
        f"layout.order: Megatron has {MEGATRON_ORDER} and {PP_BEFORE_DP}, not {layout.order}.": (
            layout.order not in (MEGATRON_ORDER, PP_BEFORE_DP)
        ),
        "layout.prefetch_layers: no flag sets it.": layout.zero == 3 and layout.prefetch_layers != 1,
        "layout.partition_activations: Megatron needs tp > 1 and no sequence parallelism for it.": (
            layout.partition_activations and (layout.sequence_parallel or layout.tp == 1)
        ),
    }


def _training(scenario: Scenario) -> dict[str, object]:
    training = scenario.training
    return {
        f"training.grad_dtype: a {training.precision} run cannot keep {training.grad_dtype} gradients.": (
            training.grad_dtype not in ("fp32", training.activation_dtype)
        ),
        f"training.optimizer: {training.optimizer} needs the distributed optimizer; set layout.zero = 1.": (
            training.optimizer in ("adamw-bf16", "adamw-8bit") and scenario.layout.zero == 0
        ),
    }


def _overlap(scenario: Scenario) -> dict[str, object]:
    layout, training, overlaps = scenario.layout, scenario.training, scenario.overlaps
    gathers = scenario.software.dispatcher == "allgather"
    plain_pipeline = layout.pp > 1 and layout.vpp == 1
    hides_ep = overlaps("ep") and layout.ep > 1
    needs = {
        "pp overlap needs interleaving": overlaps("pp") and plain_pipeline,
        "interleaving at pp = 2 needs pp overlap": layout.vpp > 1 and layout.pp == 2 and not overlaps("pp"),
        "tp overlap needs sequence parallelism": (
            overlaps("tp") and layout.tp > 1 and not layout.sequence_parallel
        ),
        "dp_param overlap needs dp_grad": overlaps("dp_param") and layout.zero and not overlaps("dp_grad"),
        "ep overlap needs interleaving when pp > 1": hides_ep and plain_pipeline,
        "ep overlap excludes the allgather dispatcher": hides_ep and gathers,
        "ep overlap excludes shared_expert overlap": hides_ep and overlaps("shared_expert"),
        "ep overlap excludes recomputing a layer or its moe": (
            hides_ep and (training.recompute == "full" or "moe" in training.recomputed_modules)
        ),
        "shared_expert overlap excludes the allgather dispatcher": (
            scenario.model.moe and overlaps("shared_expert") and gathers
        ),
    }
    return {f"software.overlap: in Megatron, {rule}.": broken for rule, broken in needs.items()}


def _software(scenario: Scenario) -> dict[str, object]:
    software = scenario.software
    if software.name not in _MEGATRON_PROFILES:
        return {f"software: the flags run as megatron-core, not as {software.name}.": True}
    preset = software_preset(software.name)
    fixed = ("exact", "all_reduce", "async_tp_gradient", "scatter_pipeline_sends")
    fusions = (set(preset["fused"]) ^ set(software.fused)) - fusion_flags(scenario.model.gated).keys()
    found: dict[str, object] = {
        f"software.{key}: no flag sets it.": getattr(software, key) != preset[key]
        for key in fixed
        if key in preset
    }
    return found | {
        f"software.fused: no flag switches {', '.join(sorted(fusions))}.": fusions,
        f"software.dispatch_dtype: Megatron cannot dispatch in {software.dispatch_dtype} here.": (
            scenario.model.moe
            and software.dispatch_dtype not in (None, "fp8", scenario.training.activation_dtype)
        ),
    }
