"""The first replica of each layout of one space. All share their routes, agendas and workshops."""

from functools import cached_property, lru_cache, partial

from sim.hardware.network import Network
from sim.hardware.route import Routes
from sim.orders.schedules import SCHEDULES, Pipeline
from sim.routing.loads import groups_differ
from sim.schedule import folding
from sim.schedule.agenda import Agenda
from sim.schedule.order import pipeline_of
from sim.schedule.setting import Setting, Workshop, routes_of
from sim.simulation import run_step
from sim.spec.arrays import Ints
from sim.spec.scenario import Scenario
from sim.study.search.space import Chain, Kit, Space
from sim.workload.grid import RankGrid

KEPT_AGENDAS, KEPT_WORKSHOPS = 512, 256
FEWEST_REPLICAS = 4  # with fewer, the whole simulation costs little more than that of one
# A replica that waits for the others can meet their shared transfers at a better moment. This margin is
# ten times the most that this won in 300 random scenarios.
LUCK = 0.002


class FirstReplicas:
    def __init__(self, space: Space) -> None:
        self._base, self._agenda = space.base, lru_cache(KEPT_AGENDAS)(_agenda)
        self._workshop = lru_cache(KEPT_WORKSHOPS)(lambda kit: Workshop(space.variant(kit, Chain())))

    def setting(self, scenario: Scenario, kit: Kit) -> Setting:
        """With only the first class of replicas."""
        agenda = partial(self._agenda, scenario.layout.schedule, pipeline_of(scenario))
        own_order = scenario.inputs.order is not None
        return Setting(
            scenario, _first_class, self._routes, None if own_order else agenda, self._workshop(kit)
        )

    def step_time(self, scenario: Scenario) -> float:
        """The step if no replica had to wait for one with worse loads; 0 if that would tell nothing."""
        if not groups_differ(scenario):
            return 0.0
        setting = Setting(scenario, folding.fold_by_hardware, self._routes)
        if len(setting.grid.cohorts) < FEWEST_REPLICAS * len(setting.classes) or not setting.wiring.own_links:
            return 0.0
        return run_step(setting).outcome.end * (1 - LUCK)

    @cached_property
    def _routes(self) -> Routes:
        return routes_of(self._base)


def _agenda(schedule: str, pipeline: Pipeline, position: int) -> Agenda:
    return Agenda(list(SCHEDULES[schedule].actions(pipeline, position)))


def _first_class(scenario: Scenario, grid: RankGrid, network: Network) -> list[Ints]:
    """The others of its class matter only if they crowd its links."""
    fold = folding.unfolded if folding.own_links(grid, network) else folding.fold_replicas
    return fold(scenario, grid, network)[:1]
