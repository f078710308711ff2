"""What every step of lowering looks up: stages, order, ranks, network and templates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from sim.hardware.network import Network
from sim.hardware.tiers import Floats, Ints
from sim.routing.loads import Loads
from sim.schedule import folding
from sim.schedule.action import Action, Kind
from sim.schedule.beats import BeatMaker
from sim.schedule.orders import order_of
from sim.schedule.templates import Template
from sim.schedule.wiring import Wiring
from sim.spec.scenario import Scenario
from sim.workload.block import Block, assemble
from sim.workload.grid import RankGrid
from sim.workload.operator import Group, Operator
from sim.workload.optimizer import Held, held_by, update_kernels
from sim.workload.stages import build_stages

UPDATE: Action = ()  # the optimizer's step, which belongs to no micro-batch
Form = tuple[tuple[int, Kind], ...]  # an action without its micro-batches


def form_of(action: Action) -> Form:
    return tuple([each[:2] for each in action])


@dataclass(frozen=True)
class Place:
    """A simulated cohort: one pipeline position of a class of replicas."""

    index: int
    position: int
    replicas: Ints


class Setting:
    def __init__(self, scenario: Scenario, trace_step: int = 0, fold: bool = True) -> None:
        layout = scenario.layout
        self.scenario = scenario
        self.stages = build_stages(scenario)
        self.order = order_of(scenario)
        self.grid = RankGrid(scenario)
        network = Network(scenario.cluster, scenario.inputs.graph)
        self.wiring = Wiring(scenario, network, folding.own_links(self.grid, network))
        self.loads = Loads(scenario, trace_step) if scenario.model.moe else None
        self.classes = (
            folding.fold_replicas(scenario, self.grid, network) if fold else folding.unfolded(self.grid)
        )
        self.places = [
            Place(number * layout.pp + position, position, replicas)
            for number, replicas in enumerate(self.classes)
            for position in range(layout.pp)
        ]
        self.forms = [[form_of(action) for action in actions] for actions in self.order]
        self.stages_at = [sorted({stage for form in set(forms) for stage, _ in form}) for forms in self.forms]
        self.held = [self._held_at(stages) for stages in self.stages_at]
        self._maker = BeatMaker(scenario)
        self._templates = cache(lambda sides, woven: Template(self._maker, sides, woven))
        self._updates = cache(self._update)
        self._groups_by_cohort = cache(self._sort_groups)

    def blocks(self, stage: int) -> tuple[Block, ...]:
        return tuple(placed.block for placed in self.stages[stage])

    def update_block(self, position: int) -> Block:
        return self._updates(self.held[position])

    def template(self, form: Form, position: int) -> Template:
        if not form:
            return self._templates((((self.update_block(position),), "F"),), False)
        return self._templates(tuple((self.blocks(stage), kind) for stage, kind in form), self.weaves(form))

    def weaves(self, form: Form) -> bool:
        """Whether it is a pair whose halves each compute behind the other's expert exchanges."""
        pair = len(form) == 2 and self.scenario.overlaps_exchanges
        return pair and all(self.moe_layers(stage) for stage, _ in form)

    def moe_layers(self, stage: int) -> list[int]:
        return [layer for block, layer in self.stages[stage] if block.expert_parameters and layer is not None]

    def ranks(self, place: Place) -> Ints:
        """[copy, member]."""
        return self.grid.cohorts[place.replicas] + self.grid.offset(place.position)

    def peers(self, places: Sequence[Place]) -> Ints:
        """[copy, member, place]: groups that join each rank to its peers at the other places."""
        return np.stack([self.ranks(place) for place in places], axis=-1)

    def group_numbers(self, place: Place, group: Group) -> Ints:
        """[copy, group]: rows of the grid's groups of this kind."""
        return self._groups_by_cohort(group)[place.replicas]

    def groups(self, place: Place, group: Group) -> Ints:
        """[copy, group, member]."""
        return self.grid.groups[group][self.group_numbers(place, group)] + self.grid.offset(place.position)

    def seats(self, place: Place) -> Ints:
        """For each member of the cohort, its expert group and EP position as one number."""
        return np.argsort(self.groups(place, "experts")[0].ravel()) // self.scenario.layout.etp

    def slowdowns(self, place: Place) -> Floats | None:
        slow = self.scenario.cluster.slow_devices
        if not slow:
            return None
        factors = np.array([slow.get(rank, 1.0) for rank in self.ranks(place)[0].tolist()])
        return factors if (factors != 1).any() else None

    def _held_at(self, stages: list[int]) -> Held:
        return held_by(self.scenario, (placed.block for stage in stages for placed in self.stages[stage]))

    def _update(self, held: Held) -> Block:
        return assemble("optimizer", [[Operator("optimizer", update_kernels(self.scenario, held))]])

    def _sort_groups(self, group: Group) -> Ints:
        return np.argsort(self.grid.cohort_of(group), kind="stable").reshape(len(self.grid.cohorts), -1)
