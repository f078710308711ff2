"""A scenario as Megatron would see it: the facts that both its flags and its obstacles rest on."""

from sim.model.cuda_graphs import captured_modules
from sim.spec.scenario import Scenario

PROFILES = ("megatron-core", "megatron-2022")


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
        self.fp8 = scenario.training.precision == "fp8"
        self.dispatcher = software.dispatcher if model.moe else None
        self.has_dense_layers = not model.moe or bool(model.moe.dense_layers or model.moe.dense_at)
        self.has_shared_experts = bool(model.moe and model.moe.shared_hidden)
        self.yarn_positions = model.rotary and not model.mla and model.rope.scaling == "yarn"
        self.full_graph = software.cuda_graphs == "full"
        # Megatron refuses a graph of a module that the model lacks.
        self.graphs = tuple(
            module
            for module in (captured_modules(scenario) if software.cuda_graphs == "partial" else ())
            if module == "attn" or (self.has_dense_layers if module == "mlp" else model.moe)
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
