"""The rules of a model's layers, and of their split over TP and CP."""

from sim.spec.mixers import INDEXED_RATIO, SECTIONS
from sim.spec.number_formats import FORMATS
from sim.spec.scenario import Scenario
from sim.spec.violations import Violations, split


def layer_patterns(scenario: Scenario) -> Violations:
    """Each kind of layer has its sizes, and no sizes lack a layer."""
    model = scenario.model
    needed = {SECTIONS[mixer]: mixer for mixer in model.mixers if mixer in SECTIONS}
    if model.compressed and INDEXED_RATIO in model.compressed.ratios:
        needed["indexer"] = "compressed"
    for section in dict.fromkeys(SECTIONS.values()):
        if section in needed and not getattr(model, section):
            yield f"model.{section}", f"the model has {needed[section]} layers, so it needs their sizes"
        if getattr(model, section) and section not in needed:
            yield f"model.{section}", "no layer uses it; name its mixer in model.mixers, or remove it"
    if (
        "sparse-shared" in model.mixers
        and "sparse" not in model.mixers[: model.mixers.index("sparse-shared")]
    ):
        yield "model.mixers", "a sparse-shared layer needs a sparse one before it, whose choice it takes"
    if model.ffns and ("moe" in model.ffns) != bool(model.moe):
        yield "model.ffns", "moe layers and model.moe go together"
    if model.ffns and model.moe and (model.moe.dense_layers or model.moe.dense_at):
        yield "model.ffns", "says which layers are dense, so remove moe.dense_layers and moe.dense_at"
    if "none" in model.mixers and any(
        model.layer_spec(layer)[:2] == ("none", "none") for layer in range(model.layers)
    ):
        yield "model.mixers", "a layer has neither a mixer nor an FFN; give it one"
    if model.hyper_connections > 1 and model.attention_residual_block:
        yield "model.hyper_connections", "cannot go with attention_residual_block; keep one"


def linear_heads(scenario: Scenario) -> Violations:
    """TP splits the heads of every mixer, and CP those of the linear ones as well."""
    model, layout = scenario.model, scenario.layout
    counts = {"Mamba heads": model.mamba.heads} if model.mamba else {}
    if model.delta_net:
        counts |= {"key heads": model.delta_net.key_heads, "value heads": model.delta_net.value_heads}
    if model.kda:
        counts["KDA heads"] = model.kda.heads
    for things, count in counts.items():
        yield from split(count, things, "tp", layout.tp)
        yield from split(count // layout.tp, f"{things} of a TP rank", "cp", layout.cp)
    if model.mamba:
        yield from split(model.mamba.groups, "Mamba groups", "tp", layout.tp)
    if model.compressed:
        yield from split(model.compressed.o_groups, "output groups", "tp", layout.tp)


def recipes(scenario: Scenario) -> Violations:
    """The device has the formats and the host link that the training asks for."""
    training, device = scenario.training, scenario.cluster.device
    parts = {f"precision_of.{part}": each for part, each in training.precision_of.items()}
    for key, precision in ({"precision": training.precision} | parts).items():
        if device.flops.of(peak := FORMATS[precision].peak) is None:
            other = "fp8" if device.flops.fp8 and FORMATS[precision].quantized_from else "bf16"
            way_out = f"set cluster.device.flops.{peak} or train in {other}"
            yield f"training.{key}", f"{device.name} has no {peak} peak; {way_out}"
    if (training.precision_of or training.fp8_attention) and training.activation_dtype != "bf16":
        yield (
            "training.precision",
            "precision_of and fp8_attention need bf16, or a precision quantized from it",
        )
    if training.fp8_attention and device.flops.fp8 is None:
        yield (
            "training.fp8_attention",
            f"{device.name} has no fp8 peak; set cluster.device.flops.fp8, or this to false",
        )
    if training.fp8_attention and scenario.software.attention == "naive":
        yield "training.fp8_attention", "needs software.attention: flash"
    if sum(training.bf16_layers) > scenario.model.layers:
        yield "training.bf16_layers", f"the model has only {scenario.model.layers} layers"
    offload = training.offload
    if (offload.activations or offload.optimizer) and device.host_bandwidth is None:
        way_out = "set cluster.device.host_bandwidth, such as 50 GB/s for PCIe 5, or remove the offload"
        yield "training.offload", f"{device.name} has no host link; {way_out}"
    if offload.optimizer and training.optimizer == "muon":
        yield (
            "training.offload.optimizer",
            "Muon's update needs the device's GEMMs; use adamw, or set this to 0",
        )
    if offload.layers and not offload.activations:
        yield "training.offload.layers", "needs offload.activations, such as [all]"
    if both := set(training.keep) & set(offload.activations):
        yield "training.keep", f"{min(both)} is in offload.activations too; it can stay in only one place"
