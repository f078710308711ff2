"""A scenario as Megatron would see it: the facts that both its flags and its obstacles rest on."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import cycle, islice

from sim.formats.megatron.recipe_keys import FP8_RECIPES, OFFLOADED_TENSORS
from sim.model.cuda_graphs import captured_modules
from sim.spec.model import Model
from sim.spec.scenario import Scenario

PROFILES = ("megatron-core", "megatron-2022")


def _is_hybrid(model: Model) -> bool:
    """Whether it needs a pattern: GPT has an FFN in every layer, and sparse attention in all or none."""
    kinds = {mixer.removesuffix("-shared") for mixer in model.mixers}
    partly_sparse = model.mla and "sparse" in kinds and len(kinds) > 1
    return bool({"mamba", "none"} & {*kinds, *model.ffns} or partly_sparse)


def _layers(model: Model) -> tuple[Sequence[int], list[str]]:
    if not _is_hybrid(model):
        return range(model.layers), list(islice(cycle(model.mixers or ["attention"]), model.layers))
    specs = [model.layer_spec(layer) for layer in range(model.layers)]
    halves = [
        (layer, mixer)
        for layer, spec in enumerate(specs)
        for mixer in [spec.mixer] * (spec.mixer != "none") + ["none"] * (spec.ffn != "none")
    ]
    return [layer for layer, _ in halves], [mixer for _, mixer in halves]


class Job:
    """A scenario's sections, and the modes of Megatron that they switch on."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.overlaps = scenario, scenario.overlaps
        self.model = model = scenario.model
        self.layout = layout = scenario.layout
        self.software = software = scenario.software
        self.training, self.routing, self.moe = scenario.training, scenario.routing, model.moe
        self.local = software.name == "megatron-2022"  # Megatron's own layers, without TransformerEngine
        self.fsdp = layout.zero > 1
        self.chunks = layout.stages // layout.pp
        self.recomputed = scenario.training.recomputed_modules
        self.quantized = scenario.training.gemm_format.quantized_from is not None
        self.fp8 = scenario.training.precision in FP8_RECIPES.values()
        self.fp8_weights = self.fp8 and layout.zero > 0 and software.fp8_param_gather
        self.muon = scenario.training.optimizer == "muon"
        self.sparse = "sparse" in model.mixers and model.mla is not None  # Megatron has no other kind
        self.linear = bool(model.mamba or model.delta_net)
        self.hybrid = _is_hybrid(model)
        self.program = "pretrain_hybrid.py" if self.hybrid else "pretrain_gpt.py"
        # Megatron's layers, as the scenario's layer that each comes from and its mixer.
        self.origins, self.mixers = _layers(model)
        first, last = scenario.training.bf16_layers if self.quantized else (0, 0)
        self.bf16_layers = (
            bisect_left(self.origins, first),
            len(self.origins) - bisect_left(self.origins, model.layers - last),
        )
        offload = scenario.training.offload
        self.offloads_all = "all" in offload.activations
        self.offloaded_layers = min(offload.layers or model.layers, model.layers - 1) * self.offloads_all
        self.offloaded_modules = tuple(
            module
            for module, tensors in OFFLOADED_TENSORS.items()
            if not self.offloads_all and set(tensors) <= set(offload.activations)
        )
        self.dispatcher = software.dispatcher if model.moe else None
        self.has_dense_layers = model.has_dense_ffn
        self.has_shared_experts = bool(model.moe and model.moe.shared_hidden)
        self.yarn_positions = model.rotary and not model.mla and model.rope.scaling == "yarn"
        self.full_graph = software.cuda_graphs == "full"
        # Megatron refuses a graph of a module that the model lacks.
        present = {"attn": True, "mamba": model.mamba, "mlp": self.has_dense_layers}
        self.graphs = tuple(
            module
            for module in (captured_modules(scenario) if software.cuda_graphs == "partial" else ())
            if present.get(module, model.moe)
        )

    def hides(self, kind: str) -> bool:
        """Whether this overlap is asked for and has something to hide. Megatron refuses it otherwise."""
        if not self.overlaps(kind):
            return False
        if kind == "shared_expert":  # which gives way to the ep overlap, even to an idle one
            return self.has_shared_experts and (self.layout.ep > 1 or not self.overlaps("ep"))
        return {"dp_param": self.layout.zero > 0, "tp": self.layout.tp > 1, "ep": self.layout.ep > 1}.get(
            kind, True
        )
