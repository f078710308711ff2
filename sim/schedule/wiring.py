"""Collectives laid onto the network: a channel for each pattern and place, a transfer for each size."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sim.engine.program import Transfer
from sim.hardware.collectives import ALL_REDUCES, Algorithm
from sim.hardware.link_ids import OWNER_STRIDE
from sim.hardware.route import Route, Routes
from sim.spec.arrays import Floats, Ints
from sim.spec.scenario import Scenario

MEMORY_BOUND_SHARE = 0.25  # of a training pass's time; only that part feels a transfer's HBM traffic


class Use(NamedTuple):
    transfer: Transfer
    loads: Floats  # the share of each of the channel's links that it fills
    stream: object


@dataclass(eq=False)
class Channel:
    shape: Algorithm
    groups: Ints  # of all the folded copies
    single: Route  # of one copy
    crowded: Route  # of all copies, if they share links
    shift: int  # from the routes' links to this channel's
    # Each copy's sizes summed, by kind of traffic.
    carried: dict[str, Floats | float] = field(default_factory=dict)
    uses: list[Use] = field(default_factory=list)

    def seconds(self, sizes: Floats) -> Floats:
        """[use] from [use, size]."""
        alone = self.single.seconds(sizes)
        return alone if self.crowded is self.single else np.maximum(alone, self.crowded.busiest(sizes))

    def seconds_for(self, size: float) -> float:
        return float(self.seconds(np.array([[size]]))[0])

    def carry(self, kind: str, sizes: Floats | float) -> None:
        self.carried[kind] = self.carried.get(kind, 0.0) + sizes

    def bytes_sent(self, kind: str) -> float:
        return float((self.carried[kind] * self.single.sent).sum()) * len(self.groups)


class Wiring:
    def __init__(self, scenario: Scenario, routes: Routes, own_links: bool) -> None:
        self._scenario, self.routes, self.own_links = scenario, routes, own_links
        self.network = routes.network
        self.channels: dict[tuple[object, ...], Channel] = {}

    def channel(self, shape: Algorithm, groups: Ints) -> Channel:
        key = (shape, groups.shape, groups[0].tobytes())
        if key not in self.channels:
            period = self.network.period
            base = int(groups.min()) // period * period if period else 0
            single = self.routes.of(shape, groups[:1] - base)
            crowded = single if self.own_links or len(groups) == 1 else self.routes.of(shape, groups - base)
            self.channels[key] = Channel(shape, groups, single, crowded, base * OWNER_STRIDE)
        return self.channels[key]

    def collective(self, pattern: str, groups: Ints, size: float) -> Channel:
        """The channel that a library would choose for a buffer of this size."""
        if pattern != "all_reduce":
            algorithm = {"all_gather": "half_ring", "reduce_scatter": "half_ring", "ring": "neighbours"}
            return self.channel(Algorithm(algorithm.get(pattern, pattern)), groups)
        choice, nodes = self._scenario.software.all_reduce, self.network.domain_of[groups[0]]
        if choice == "auto" and (nodes != nodes[:, :1]).any():
            channels = [self.channel(Algorithm(algorithm), groups) for algorithm in ALL_REDUCES]
            return min(channels, key=lambda channel: channel.seconds_for(size))
        return self.channel(Algorithm("ring" if choice == "auto" else choice), groups)

    def transfer(
        self, channel: Channel, sizes: Floats, seconds: float, described: Transfer, stream: object
    ) -> Transfer:
        """Complete a transfer from its usual sizes and time. Transfers on one `stream` never meet."""
        if seconds > 0:
            if channel.crowded is not channel.single:
                described.weight = min(1.0, float(channel.single.seconds(sizes[None])[0]) / seconds)
            if described.drag:  # from one copy's rate alone, so that folding leaves it as it is
                each_rank = sizes @ channel.single.sent / channel.groups[0].size / described.weight
                hbm = min(1.0, 2 * each_rank / seconds / self._scenario.cluster.device.memory_bandwidth)
                described.drag = float(1 - (1 - described.drag) * (1 - MEMORY_BOUND_SHARE * hbm))
            channel.uses.append(Use(described, channel.crowded.on_links(sizes) / seconds, stream))
        return described

    def sized(
        self, pattern: str, groups: Ints, size: float, described: Transfer, stream: object
    ) -> tuple[Channel, Transfer, float]:
        channel = self.collective(pattern, groups, size)
        seconds, described.bytes = channel.seconds_for(size), size
        return channel, self.transfer(channel, np.array([size]), seconds, described, stream), seconds

    def compute_share(self, pattern: str) -> float:
        software = self._scenario.software
        if software.exact:
            return 0.0
        if pattern in ("dispatch", "combine") and software.dispatcher in ("deepep", "hybridep"):
            return software.costs.dispatch_compute_share
        # A send runs on a quarter of a collective's channels.
        return software.costs.collective_compute_share / (4 if pattern == "send" else 1)
