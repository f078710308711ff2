"""Parameters held more than once outside data parallelism, whose gradients must be summed."""

from collections.abc import Iterator
from typing import NamedTuple

from sim.engine.program import Task, Transfer
from sim.schedule.setting import Place, Setting
from sim.spec.scenario import Scenario
from sim.workload.optimizer import held_by
from sim.workload.stages import ends_apart


class Copies(NamedTuple):
    name: str
    traffic: str
    positions: tuple[int, ...]
    parameters: float  # on each rank


def copies_across_positions(setting: Setting, scenario: Scenario) -> Iterator[Copies]:
    """`scenario` is the setting's, or differs from it in the ZeRO stage."""
    model = scenario.model
    holders: dict[int, list[int]] = {}
    for position, stages in enumerate(setting.stages_at):
        for stage in stages:
            holders.setdefault(stage, []).append(position)
    mirrored: dict[tuple[int, ...], float] = {}
    for stage, positions in holders.items():
        if len(positions) > 1:
            shard = held_by(scenario, setting.blocks(stage)).after_sharding(scenario, 1)
            mirrored[tuple(positions)] = mirrored.get(tuple(positions), 0.0) + shard
    yield from (Copies("gradients.mirror.all_reduce", "dp", *pair) for pair in mirrored.items())
    if ends_apart(scenario) and (model.tied_embeddings or model.mtp_layers):
        ends = (holders[0][0], holders[len(setting.stages) - 1][0])
        yield Copies("embedding.all_reduce", "pp", ends, model.vocab * model.hidden / scenario.layout.tp)


def sum_copies(setting: Setting, copies: Copies, places: list[Place], after: list[Task]) -> Task:
    transfer = Transfer(copies.name, copies.traffic, tuple(place.index for place in places))
    size = copies.parameters * setting.scenario.training.gradient_bytes
    channel, transfer, seconds = setting.wiring.sized(
        "all_reduce", setting.peers(places), size, transfer, transfer
    )
    channel.carry(copies.traffic, size)
    return Task(copies.name, after, transfer=transfer, seconds=seconds)


def sum_redundant_experts(setting: Setting, place: Place, after: Task) -> Task | None:
    """Each spare copy sends its gradient to the original and gets the sum back, taken as spread evenly."""
    scenario, ep = setting.scenario, setting.scenario.layout.ep
    spare = scenario.routing.redundant_experts
    if not spare or ep == 1 or not setting.held(place.position).expert:
        return None
    each_expert = (
        setting.held(place.position).expert / scenario.local_experts * scenario.training.gradient_bytes
    )
    size = 2 * spare / ep * each_expert * ep / (ep - 1)
    transfer = Transfer("gradients.redundant.all_to_all", "dp", (place.index,))
    channel, transfer, seconds = setting.wiring.sized(
        "all_to_all", setting.groups(place, "ep"), size, transfer, transfer
    )
    channel.carry("dp", size)
    return Task(transfer.name, [after], transfer=transfer, seconds=seconds)
