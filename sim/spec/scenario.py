"""A whole scenario, and the sizes that follow from it."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import Field, PrivateAttr

from sim.spec.cluster import Cluster
from sim.spec.layout import Layout
from sim.spec.model import Model
from sim.spec.routing import Routing
from sim.spec.section import Section
from sim.spec.software import Software
from sim.spec.trace import Trace
from sim.spec.training import Training
from sim.spec.units import CountOrZero

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class Inputs:
    """What a scenario was made from. It travels with the scenario, so a worker needs no file."""

    document: dict[str, Any] = field(default_factory=dict, compare=False)  # presets resolved, no defaults
    trace: Trace | None = field(default=None, compare=False)
    graph: "nx.Graph[Any] | None" = field(default=None, compare=False)
    order: tuple[tuple[str, ...], ...] | None = None  # the cells of layout.schedule_file, a row a rank


class Scenario(Section):
    name: str = "unnamed"
    seed: CountOrZero = 0
    model: Model
    cluster: Cluster
    layout: Layout = Field(default_factory=Layout)
    training: Training
    routing: Routing = Field(default_factory=Routing)
    software: Software
    _inputs: Inputs = PrivateAttr(default_factory=Inputs)

    @property
    def inputs(self) -> Inputs:
        return self._inputs

    def with_inputs(self, inputs: Inputs) -> "Scenario":
        scenario = self.model_copy()
        scenario._inputs = inputs
        return scenario

    def to_dict(self) -> dict[str, Any]:
        """Fully resolved, with units; it loads again as it is."""
        return self.model_dump(mode="json", exclude_none=True)

    @property
    def dp(self) -> int:
        return self.cluster.devices // (self.layout.tp * self.layout.cp * self.layout.pp)

    @property
    def expert_dp(self) -> int:
        return self.cluster.devices // (self.layout.etp * self.layout.ep * self.layout.pp)

    @property
    def micro_batches(self) -> int:
        return self.training.global_batch // (self.training.micro_batch * self.dp)

    @property
    def tokens_per_step(self) -> int:
        return self.training.global_batch * self.training.seq_len

    @property
    def local_tokens(self) -> int:
        """Of one micro-batch, on one rank between two blocks; a router sees these."""
        shards = self.layout.cp * self.layout.sequence_shards
        return self.training.micro_batch * self.training.seq_len // shards

    @property
    def local_rows(self) -> int:
        """That one rank's experts receive for a micro-batch, if loads are even."""
        return self.local_tokens * self.layout.etp * (self.model.moe.top_k if self.model.moe else 0)

    @property
    def local_experts(self) -> int:
        experts = self.model.moe.experts if self.model.moe else 0
        return (experts + self.routing.redundant_experts) // self.layout.ep

    @property
    def stage_layers(self) -> tuple[int, ...]:
        """By default as even as can be; the ends, which hold embedding and head, are lightest."""
        if self.layout.stage_layers is not None:
            return self.layout.stage_layers
        stages = self.layout.stages
        each, extra = divmod(self.model.layers, stages)
        heavier = set([*range(1, stages - 1), 0][:extra])
        return tuple(each + (stage in heavier) for stage in range(stages))

    @property
    def overlaps_exchanges(self) -> bool:
        """Whether there are expert exchanges, and they may run behind another micro-batch."""
        return self.overlaps("ep") and self.layout.ep > 1

    def overlaps(self, kind: str) -> bool:
        return kind in self.software.overlap
