"""The host launches kernels ahead of the device, and falls level with it at each synchronisation."""

from sim.hardware.pace import host_pace
from sim.schedule.agenda import Agenda, Form
from sim.schedule.templates import Template
from sim.spec.scenario import Scenario

QUEUED_LAUNCHES = 1024  # CUDA blocks a host that is further ahead
SETTLING_ROUNDS = 3


def host_stalls(
    scenario: Scenario, agenda: Agenda, usual: dict[Form, tuple[Template, list[float]]]
) -> dict[Form, list[float]]:
    """For each form of action, how long the device waits for the host before each piece.

    `usual` has each piece's usual duration. An action begins with the lead that its commonest
    predecessor leaves, unless a pipeline send has made the host wait.
    """
    if scenario.software.exact:
        return {form: [0.0] * len(durations) for form, (_, durations) in usual.items()}
    costs, pace = scenario.software.costs, host_pace(scenario)
    action_time = 0.0 if scenario.software.cuda_graphs == "full" else costs.action_time * pace
    before = agenda.usual_predecessor if scenario.layout.pp == 1 or scenario.overlaps("pp") else {}
    leads: dict[Form | None, float] = {}
    stalls: dict[Form, list[float]] = {}
    begun: dict[Form, float] = {}
    for _ in range(SETTLING_ROUNDS):
        waits = any(any(each) for form, each in stalls.items() if form)  # if not, more lead changes nothing
        for form, (template, durations) in usual.items():
            lead = min(leads.get(before.get(form), 0.0), QUEUED_LAUNCHES * costs.launch_time * pace)
            if form not in stalls or (lead > begun[form] and waits):
                host = action_time - lead if form else costs.step_overhead
                stalls[form], leads[form] = _follow(template, durations, host, costs.sync_time * pace)
                begun[form] = lead
    return stalls


def _follow(
    template: Template, durations: list[float], host: float, sync_time: float
) -> tuple[list[float], float]:
    """The stalls, and the host's lead at the end. Clocks count from when the device could begin."""
    stalls, device, side_done = [0.0] * len(durations), 0.0, [0.0, 0.0]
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
    return stalls, max(device - host, 0.0)
