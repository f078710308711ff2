"""The collectives within one cohort's layers, each with its channel, sizes and time."""

from typing import NamedTuple

import numpy as np

from sim.engine.program import Transfer
from sim.hardware.collectives import Algorithm
from sim.schedule.expert_work import ExpertWork
from sim.schedule.setting import Place, Setting
from sim.schedule.wiring import Channel
from sim.spec.arrays import Floats
from sim.workload.experts import deduplicates
from sim.workload.operator import Collective


class Sized(NamedTuple):
    channel: Channel
    sizes: Floats  # [micro-batch or 1, size]
    seconds: Floats  # [micro-batch or 1]


def sized(
    setting: Setting, place: Place, collective: Collective, experts: ExpertWork | None, layer: int | None
) -> Sized:
    """`layer` is given if the collective moves that layer's expert rows."""
    wiring, layout = setting.wiring, setting.scenario.layout
    if layer is None or experts is None:
        sizes = np.array([[collective.bytes]])
        channel = wiring.collective(
            collective.pattern, setting.groups(place, collective.group), collective.bytes
        )
        return Sized(channel, sizes, channel.seconds(sizes))
    if collective.group == "etp":  # each ETP group moves its own rows, and the fullest sets the time
        sizes = experts.received_rows(layer) * collective.bytes
        channel = wiring.collective(collective.pattern, setting.groups(place, "etp"), 0.0)
        return Sized(
            channel, sizes.mean(axis=1, keepdims=True), channel.seconds(sizes.max(axis=1, keepdims=True))
        )
    groups = setting.groups(place, "experts")
    groups = groups.reshape(*groups.shape[:2], layout.ep, layout.etp)
    parts = None
    if deduplicates(setting.scenario):
        nodes = wiring.network.domain_of[groups[0, 0, :, 0]]
        parts = tuple(np.cumsum(np.diff(nodes, prepend=nodes[0]) != 0).tolist())
    rows = experts.sent_rows(layer, parts)
    channel = wiring.channel(Algorithm(collective.pattern, parts, rows.shape[2] > 1), groups)
    sizes = rows.reshape(len(rows), -1) * collective.bytes
    return Sized(channel, sizes, channel.seconds(sizes))


class Exchanges:
    """Each is made once, however many forms of action use it."""

    def __init__(self, setting: Setting, place: Place, experts: ExpertWork | None) -> None:
        self._setting, self._place, self._experts = setting, place, experts
        self._made: dict[tuple[object, ...], tuple[Sized, Transfer]] = {}

    def of(self, collective: Collective, layer: int | None, own_stream: bool) -> tuple[Sized, Transfer]:
        key = (collective.name, collective.bytes, layer, own_stream)
        if key not in self._made:
            wiring, index = self._setting.wiring, self._place.index
            channel, sizes, seconds = found = sized(
                self._setting, self._place, collective, self._experts, layer
            )
            transfer = Transfer(
                collective.name, collective.traffic, (index,), wiring.compute_share(collective.pattern)
            )
            usual = sizes.sum(axis=0) / len(sizes), float(seconds.sum()) / len(seconds)
            self._made[key] = found, wiring.transfer(channel, *usual, transfer, (index, own_stream))
        return self._made[key]
