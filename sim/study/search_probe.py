"""The engine's costing, put to work on one cohort and with no clock."""

from functools import cache

from sim.hardware.network import Network
from sim.hardware.route import Route
from sim.hardware.tiers import Floats
from sim.routing.loads import Loads
from sim.schedule.action import Action
from sim.schedule.beats import BeatMaker
from sim.schedule.expert_work import ExpertWork
from sim.schedule.score import Passage, ScoreWriter
from sim.schedule.setting import Form, Setting
from sim.schedule.wiring import Wiring
from sim.spec.scenario import Scenario
from sim.workload.block import Block
from sim.workload.operator import Collective

Routes = dict[tuple[object, ...], Route]


class SharedWiring(Wiring):
    """Finds each route once for a whole search."""

    def __init__(self, scenario: Scenario, network: Network, own_links: bool, routes: Routes) -> None:
        super().__init__(scenario, network, own_links)
        self._routes = routes


class Probe(ScoreWriter):
    """`scenario` is one cohort that holds the whole model; it lies at the start of `network`."""

    def __init__(self, scenario: Scenario, network: Network, routes: Routes) -> None:
        self.scenario, self.setting = scenario, Setting(scenario)
        self._network, self._routes = network, routes
        self.setting.wiring = SharedWiring(scenario, network, True, routes)
        self.groups = list(range(len(self.setting.grid.groups.get("experts", ()))))
        self.even = ExpertWork(Loads(scenario), [0] * len(self.groups)) if self.groups else None
        self.beats = BeatMaker(scenario).beats
        self.fixed_wire = cache(lambda *key: float(self.wire(Collective("", "tp", *key))[0]))
        super().__init__(self.setting, self.setting.places[0], self.even)

    def take_loads(self, experts: ExpertWork | None) -> None:
        """None stands for even loads. What was worked out for other loads is let go."""
        if (experts := experts or self.even) is not self._experts:
            self.setting.wiring = SharedWiring(self.scenario, self._network, True, self._routes)
            self._experts, self._exchanges = experts, {}

    def wire(self, collective: Collective, layer: int | None = None) -> Floats:
        return self._sized(collective, layer)[2]

    def passage(self, form: Form, actions: list[Action]) -> Passage:
        return self._passage(form, actions)

    def items(self) -> list[tuple[Block, ...]]:
        blocks, tail = self.setting.blocks(0), self.scenario.model.layers + 1
        return [*zip(blocks[:tail]), blocks[tail:]]
