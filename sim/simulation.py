"""The one road: scenario, setting, plan, engine, result."""

from sim.analysis.result import Result
from sim.analysis.spans import Run
from sim.analysis.summary import summarise
from sim.analysis.trace_steps import median_step
from sim.engine.run import run
from sim.engine.runtime import lean_runtime
from sim.routing.replay import replayed_steps
from sim.schedule.lowering import lower
from sim.schedule.setting import Setting
from sim.spec.scenario import Scenario


def simulate(scenario: Scenario) -> Result:
    """One training step. A trace of several steps gives its median step, with the spread over all."""
    if not isinstance(scenario, Scenario):
        raise TypeError("simulate takes a scenario; make one with sim.load(name, path or dict)")
    with lean_runtime():
        setting, steps = Setting(scenario), replayed_steps(scenario)
        if len(steps) == 1:
            return summarise(run_step(setting, steps[0]))
        return median_step(steps, lambda step: run_step(setting, step))


def run_step(setting: Setting, trace_step: int = 0) -> Run:
    plan = lower(setting.at_step(trace_step))
    return Run(plan, run(plan.program))
