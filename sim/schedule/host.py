"""The host launches kernels ahead of the device, and falls level with it at each synchronisation."""

from sim.hardware.pace import host_pace
from sim.schedule.templates import Template
from sim.spec.scenario import Scenario


def host_stalls(scenario: Scenario, template: Template, durations: list[float], update: bool) -> list[float]:
    """How long the device waits for the host before each piece, given each piece's usual duration.

    The two are level when the action begins (or the optimizer's `update`, which bears the step's overhead).
    """
    stalls = [0.0] * len(durations)
    if scenario.software.exact:
        return stalls
    costs, pace = scenario.software.costs, host_pace(scenario)
    sync_time = costs.sync_time * pace
    action_time = 0.0 if scenario.software.cuda_graphs == "full" else costs.action_time * pace
    host, device = costs.step_overhead if update else action_time, 0.0
    side_done = [0.0, 0.0]
    for index, piece in enumerate(template.pieces):
        reached = device
        for beat, side, _ in piece:
            if beat.after_sync:
                # In a woven pair, the other half's kernels are already queued and keep the device busy.
                host = max(host, side_done[side] if template.woven else reached) + sync_time
            if beat.kernels and (late := host + beat.host_lead - reached) > 0:
                stalls[index] += late
                reached += late
            host += beat.launching
            reached += beat.nominal
        device += stalls[index] + durations[index]
        if not beat.trailing and durations[index]:
            side_done[side] = device
    return stalls
