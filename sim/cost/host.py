"""The host launches kernels ahead of the device, and loses that lead at each synchronisation."""

import numpy as np

from sim.cost.actions import CostedAction
from sim.cost.model import CostModel
from sim.hardware.spread import host_slowdown
from sim.model.cuda_graphs import captures_iteration
from sim.pipeline.actions import ActionType
from sim.pipeline.rank_schedule import RankSchedule

QUEUED_LAUNCHES = 1024  # CUDA blocks a host that is further ahead
SETTLING_ROUNDS = 3


def host_stalls(model: CostModel, schedule: RankSchedule, actions: list[CostedAction]) -> list[list[float]]:
    """[action, op]: the seconds that the device waits for the host before each op, at its usual times.

    An action begins with the lead that its commonest predecessor leaves, unless a blocking pipeline send
    has synchronised the host.
    """
    scenario, costs, slowdown = model.scenario, model.scenario.software.costs, host_slowdown(model.scenario)
    action_time = 0.0 if captures_iteration(scenario) else costs.action_time * slowdown
    before = schedule.usual_predecessor if scenario.layout.pp == 1 or scenario.overlaps("pp") else {}
    durations = list(map(_usual_durations, actions))
    began: dict[ActionType, float] = {}  # the host's lead at the start of each type of action
    ended: dict[ActionType | None, float] = {}
    stalls: dict[ActionType, list[float]] = {}
    for _ in range(SETTLING_ROUNDS):
        waits = any(any(each) for key, each in stalls.items() if key)  # if not, more lead changes nothing
        for action, usual in zip(actions, durations, strict=True):
            key = action.type
            lead = min(ended.get(before.get(key), 0.0), QUEUED_LAUNCHES * costs.launch_time * slowdown)
            if key not in stalls or (lead > began[key] and waits):
                host = action_time - lead if key else costs.step_overhead
                stalls[key], ended[key] = _launch_ops(model, action, usual, host, costs.sync_time * slowdown)
                began[key] = lead
    return list(stalls.values())


def _usual_durations(action: CostedAction) -> list[float]:
    """On the compute stream, where an async op takes no time."""
    inline = np.ones(len(action.transfers))
    inline[action.ops.asynchronous] = 0
    durations: list[float] = np.maximum(action.work, action.transfer_time * inline).mean(axis=0).tolist()
    return durations


def _launch_ops(
    model: CostModel, action: CostedAction, durations: list[float], host: float, sync_time: float
) -> tuple[list[float], float]:
    """The stalls, and the host's lead at the end. Clocks count from when the device could begin."""
    stalls, device, half_done, cost_of = [0.0] * len(durations), 0.0, [0.0, 0.0], model.kernels.of
    for index, op in enumerate(action.ops.ops):
        reached = device
        for segment, half, _ in op:
            cost = cost_of(segment)
            if segment.after_sync:
                # An overlapped half waits only for its own kernels, while the other's keep the device busy.
                host = max(host, half_done[half] if action.ops.overlapped else reached) + sync_time
            if segment.kernels and (late := host + cost.host_lead - reached) > 0:
                stalls[index] += late
                reached += late
            host += cost.launching
            reached += cost.usual
        device += stalls[index] + durations[index]
        if not segment.deferred and durations[index]:
            half_done[half] = device
    return stalls, max(device - host, 0.0)
