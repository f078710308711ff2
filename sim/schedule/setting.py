"""What every step of lowering looks up: stages, order, ranks, network and templates."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Self

import numpy as np

from sim.hardware.network import Network
from sim.hardware.route import Routes
from sim.orders.action import Order, Pass, output_of
from sim.routing.loads import Loads
from sim.schedule.agenda import Agenda, Form
from sim.schedule.beats import BeatMaker
from sim.schedule.folding import Fold, fold_replicas, own_links
from sim.schedule.order import order_of
from sim.schedule.templates import Template
from sim.schedule.wiring import Wiring
from sim.spec.arrays import Floats, Ints
from sim.spec.scenario import Scenario
from sim.workload.block import Block
from sim.workload.grid import RankGrid
from sim.workload.operator import Group
from sim.workload.optimizer import held_by, update_block
from sim.workload.stages import Blocks


@dataclass(frozen=True)
class Place:
    """A simulated cohort: one pipeline position of a class of replicas."""

    index: int
    position: int
    replicas: Ints


def routes_of(scenario: Scenario) -> Routes:
    return Routes(Network(scenario.cluster, scenario.inputs.graph), scenario.software)


class Workshop:
    """Blocks, and templates of them. Scenarios that differ only along the pipeline can share one."""

    def __init__(self, scenario: Scenario) -> None:
        self.blocks, self.beats = Blocks(scenario), BeatMaker(scenario)
        self.template = cache(partial(Template, self.beats))


class Setting:
    """A study that has the routes, agendas or workshop of a like scenario may pass them in."""

    def __init__(
        self,
        scenario: Scenario,
        fold: Fold = fold_replicas,
        routes: Routes | None = None,
        agenda: Callable[[int], Agenda] | None = None,
        workshop: Workshop | None = None,
    ) -> None:
        pp, routes = scenario.layout.pp, routes or routes_of(scenario)
        self.scenario, self.grid = scenario, RankGrid(scenario)
        self.classes = fold(scenario, self.grid, routes.network)
        self.places = [
            Place(number * pp + position, position, replicas)
            for number, replicas in enumerate(self.classes)
            for position in range(pp)
        ]
        self.wiring = Wiring(scenario, routes, own_links(self.grid, routes.network))
        self.workshop = workshop or Workshop(scenario)
        self.stages = self.workshop.blocks.stages(scenario)
        self.agenda = cache(agenda or [Agenda(actions) for actions in order_of(scenario)].__getitem__)
        self.held = cache(lambda position: held_by(scenario, self.blocks_at(position)))
        self._updates = cache(partial(update_block, scenario))
        self._groups_by_cohort = cache(self._sort_groups)

    @cached_property
    def loads(self) -> Loads | None:
        return Loads(self.scenario) if self.scenario.model.moe else None

    @cached_property
    def order(self) -> Order:
        return [self.agenda(position).actions for position in range(self.scenario.layout.pp)]

    @cached_property
    def stages_at(self) -> list[list[int]]:
        return [self.agenda(position).stages for position in range(self.scenario.layout.pp)]

    @cached_property
    def position_of(self) -> dict[Pass | None, int]:
        """By the pass's output."""
        return {
            output_of(each): position
            for position, actions in enumerate(self.order)
            for action in actions
            for each in action
        }

    def at_step(self, trace_step: int) -> Self:
        """For another simulation, on that step's loads. What does not depend on them is shared."""
        other = copy(self)
        other.wiring = Wiring(self.scenario, self.wiring.routes, self.wiring.own_links)
        other.loads = Loads(self.scenario, trace_step) if self.scenario.model.moe else None
        return other

    def blocks(self, stage: int) -> tuple[Block, ...]:
        return tuple(placed.block for placed in self.stages[stage])

    def blocks_at(self, position: int) -> list[Block]:
        return [block for stage in self.agenda(position).stages for block in self.blocks(stage)]

    def update_block(self, position: int) -> Block:
        return self._updates(self.held(position))

    def template(self, form: Form, position: int) -> Template:
        if not form:
            return self.workshop.template((((self.update_block(position),), "F"),), False)
        return self.workshop.template(
            tuple((self.blocks(stage), kind) for stage, kind in form), self.weaves(form)
        )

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

    def _sort_groups(self, group: Group) -> Ints:
        return np.argsort(self.grid.cohort_of(group), kind="stable").reshape(len(self.grid.cohorts), -1)
