"""The engine's costing, put to work on one cohort and with no clock."""

import math
from functools import cache

from sim.hardware.route import Routes
from sim.schedule import folding
from sim.schedule.costing import expert_work
from sim.schedule.exchanges import sized
from sim.schedule.expert_work import ExpertWork
from sim.schedule.setting import Setting
from sim.spec.arrays import Floats
from sim.spec.layout import MEGATRON_ORDER
from sim.spec.routing import Routing
from sim.spec.scenario import Inputs, Scenario
from sim.workload.block import Block
from sim.workload.operator import Collective


class Probe:
    """One cohort that holds the scenario's whole model, with even loads, at the start of the network."""

    def __init__(self, scenario: Scenario, routes: Routes) -> None:
        layout, training, routing = scenario.layout, scenario.training, scenario.routing
        devices = math.lcm(layout.tp * layout.cp, layout.ep * layout.etp)
        sequences = training.micro_batch * devices // (layout.tp * layout.cp)
        kept = {key: getattr(routing, key) for key in ("capacity_factor", "pad", "redundant_experts")}
        changes = {
            "cluster": routes.network.cluster.model_copy(update={"devices": devices, "slow_devices": {}}),
            "layout": layout.model_copy(update={"order": MEGATRON_ORDER}),
            "training": training.model_copy(update={"global_batch": sequences}),
            "routing": routing if routing.load == "balanced" and not routing.pad else Routing(**kept),
        }
        self.scenario = scenario.model_copy(update=changes).with_inputs(Inputs())
        self._setting = setting = Setting(self.scenario, folding.unfolded, routes)
        self.even, self.beats = expert_work(setting, setting.places[0]), setting.workshop.beats.of
        self.fixed_wire = cache(lambda *key: float(self.wire(Collective("", "tp", *key))[0]))

    def wire(self, collective: Collective, experts: ExpertWork | None = None, layer: int = 0) -> Floats:
        """[micro-batch or 1]: its seconds alone."""
        place = self._setting.places[0]
        return sized(self._setting, place, collective, experts, layer if collective.per_row else None).seconds

    def items(self) -> list[tuple[Block, ...]]:
        """The embedding, each layer, and all that follows the last layer."""
        blocks, tail = self._setting.blocks(0), self.scenario.model.layers + 1
        return [*zip(blocks[:tail]), blocks[tail:]]
