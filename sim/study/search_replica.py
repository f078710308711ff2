"""A floor for random routing, where every replica differs and a simulation is dear."""

from sim.engine.run import run
from sim.routing.loads import Loads, groups_differ
from sim.schedule import folding
from sim.schedule.lowering import lower
from sim.schedule.setting import Setting
from sim.spec.scenario import Scenario

FEWEST_REPLICAS = 4  # with fewer, the whole simulation costs little more
# A replica that waits for the others can meet their shared transfers at a better moment. This margin is
# ten times the most that this won in 300 random scenarios.
LUCK = 0.002


def one_replica_floor(scenario: Scenario) -> float:
    """The step if no replica had to wait for one with worse loads; 0 if that would tell nothing."""
    if not groups_differ(scenario):
        return 0.0
    even = scenario.model_copy(update={"routing": scenario.routing.model_copy(update={"load": "balanced"})})
    setting = Setting(even)
    replicas = len(setting.grid.cohorts) / len(setting.classes)
    if replicas < FEWEST_REPLICAS or not folding.own_links(setting.grid, setting.wiring.network):
        return 0.0
    setting.scenario, setting.loads = scenario, Loads(scenario)
    return run(lower(setting).program).end * (1 - LUCK)
