"""Collectives laid onto the network: a channel for each pattern and place, a transfer for each size."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sim.engine.program import Transfer
from sim.hardware import collectives
from sim.hardware.collectives import Messages
from sim.hardware.network import OWNER_STRIDE, Network
from sim.hardware.route import Route
from sim.hardware.tiers import Floats, Ints, check_hops
from sim.spec.scenario import Scenario

MEMORY_BOUND_SHARE = 0.25  # of a training pass's time; only that part feels a transfer's HBM traffic
ALL_REDUCES = ("ring", "tree", "hierarchical")
IN_SWITCH_ABOVE = 4  # members; measured all-reduces of smaller groups run at a ring's rate


class Shape(NamedTuple):
    """Which messages a collective sends. Groups come as [copy, group, member...]."""

    algorithm: str
    parts: tuple[int, ...] | None = None  # for a de-duplicating dispatch, the node of each EP position
    by_sender: bool = False

    def messages(self, network: Network, groups: Ints) -> Messages:
        if self.algorithm in ("dispatch", "combine", "all_to_all"):
            check_hops(groups.size * groups.shape[2] * 2 * len(network.tiers))
        if self.algorithm in ("dispatch", "combine"):
            parts = None if self.parts is None else np.array(self.parts)
            sent = collectives.dispatch(network, groups, parts, self.by_sender)
            return sent if self.algorithm == "dispatch" else collectives.reversed_messages(sent)
        groups = groups.reshape(-1, groups.shape[-1])
        if self.algorithm == "send":
            return collectives.direct(network, groups[:, 0], groups[:, 1])
        if self.algorithm in _PATTERNS:
            return _PATTERNS[self.algorithm](network, groups)
        return collectives.reduction(network, groups, self.algorithm)

    def volumes(self, groups: Ints) -> int:
        if self.algorithm not in ("dispatch", "combine"):
            return 1
        _, count, ep, etp = groups.shape
        return int(
            count * (ep * etp if self.by_sender else 1) * (ep + (self.parts[-1] + 1 if self.parts else 0))
        )


_PATTERNS: dict[str, Callable[[Network, Ints], Messages]] = {
    "neighbours": collectives.neighbour_ring,
    "all_to_all": collectives.all_to_all,
}


@dataclass(eq=False)
class Channel:
    shape: Shape
    groups: Ints  # of all the folded copies
    single: Route  # of one copy
    crowded: Route  # of all copies, if they share links
    shift: int  # from the routes' links to this channel's
    carried: dict[str, Floats | float] = field(
        default_factory=dict
    )  # each copy's sizes summed, by kind of traffic

    def seconds(self, sizes: Floats) -> Floats:
        """[use] from [use, size]."""
        alone = self.single.seconds(sizes)
        return alone if self.crowded is self.single else np.maximum(alone, self.crowded.busiest(sizes))

    def carry(self, kind: str, sizes: Floats | float) -> None:
        self.carried[kind] = self.carried.get(kind, 0.0) + sizes

    def bytes_sent(self, kind: str) -> float:
        return float((self.carried[kind] * self.single.sent).sum()) * len(self.groups)


class _Use(NamedTuple):
    transfer: Transfer
    loads: Floats  # the share of each of the channel's links that it fills
    stream: object


class Wiring:
    def __init__(self, scenario: Scenario, network: Network, own_links: bool) -> None:
        self._scenario, self.network, self._own_links = scenario, network, own_links
        self._routes: dict[tuple[object, ...], Route] = {}
        self.channels: dict[tuple[object, ...], Channel] = {}
        self._uses: defaultdict[Channel, list[_Use]] = defaultdict(list)

    def channel(self, shape: Shape, groups: Ints) -> Channel:
        key = (shape, groups.shape, groups[0].tobytes())
        if key not in self.channels:
            node = self.network.domain_size
            movable = self.network.regular and self.network.cluster.devices % node == 0
            base = int(groups.min()) // node * node if movable else 0
            single = self._route(shape, groups[:1] - base)
            crowded = single if self._own_links or len(groups) == 1 else self._route(shape, groups - base)
            self.channels[key] = Channel(shape, groups, single, crowded, base * OWNER_STRIDE)
        return self.channels[key]

    def collective(self, pattern: str, groups: Ints, size: float) -> Channel:
        """The channel that a library would choose for a buffer of this size."""
        if pattern != "all_reduce":
            algorithm = {"all_gather": "half_ring", "reduce_scatter": "half_ring", "ring": "neighbours"}
            return self.channel(Shape(algorithm.get(pattern, pattern)), groups)
        choice, nodes = self._scenario.software.all_reduce, self.network.domain_of[groups[0]]
        if choice == "auto" and (nodes != nodes[:, :1]).any():
            channels = [self.channel(Shape(algorithm), groups) for algorithm in ALL_REDUCES]
            return min(channels, key=lambda channel: float(channel.seconds(np.array([[size]]))[0]))
        return self.channel(Shape("ring" if choice == "auto" else choice), groups)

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
            self._uses[channel].append(_Use(described, channel.crowded.on_links(sizes) / seconds, stream))
        return described

    def sized(
        self, pattern: str, groups: Ints, size: float, described: Transfer, stream: object
    ) -> tuple[Channel, Transfer, float]:
        channel, sizes = self.collective(pattern, groups, size), np.array([size])
        seconds = float(channel.seconds(sizes[None])[0])
        described.bytes = size
        return channel, self.transfer(channel, sizes, seconds, described, stream), seconds

    def compute_share(self, pattern: str) -> float:
        software = self._scenario.software
        if software.exact:
            return 0.0
        if pattern in ("dispatch", "combine") and software.dispatcher in ("deepep", "hybridep"):
            return software.costs.dispatch_compute_share
        # A send runs on a quarter of a collective's channels.
        return software.costs.collective_compute_share / (4 if pattern == "send" else 1)

    def share_links(self) -> None:
        """Tell each transfer the links that it may have to share. Links that are used alike count as one."""
        channels = [channel for channel in self._uses if len(channel.crowded.links)]
        if not channels:
            return
        _, link = np.unique(
            np.concatenate([c.crowded.links + c.shift for c in channels]), return_inverse=True
        )
        marks = np.random.default_rng(0).integers(1, 2**62, len(channels))
        alike = np.zeros(link.max() + 1, np.int64)
        np.add.at(
            alike,
            link,
            np.concatenate([c.crowded.pattern * mark for c, mark in zip(channels, marks, strict=True)]),
        )
        kinds = np.unique(alike, return_inverse=True)[1][link]
        streams: defaultdict[int, set[object]] = defaultdict(set)
        first = 0
        for channel in channels:
            mine = kinds[first : (first := first + len(channel.crowded.links))]
            order = np.argsort(mine)
            names, starts = np.unique(mine[order], return_index=True)
            uses = self._uses[channel]
            fullest = np.maximum.reduceat(np.array([use.loads for use in uses])[:, order], starts, axis=1)
            for use, shares in zip(uses, fullest.tolist(), strict=True):
                use.transfer.links = dict(zip(names.tolist(), shares, strict=True))
            for name in names.tolist():
                streams[name].update(use.stream for use in uses)
        for use in (use for uses in self._uses.values() for use in uses):
            use.transfer.links = {
                name: share
                for name, share in use.transfer.links.items()
                if share > 0 and (len(streams[name]) > 1 or use.stream is None)
            }
        self._uses.clear()

    def _route(self, shape: Shape, groups: Ints) -> Route:
        key = (shape, groups.shape, groups.tobytes())
        if key not in self._routes:
            messages, volumes = shape.messages(self.network, groups), shape.volumes(groups)
            software, members = self._scenario.software, groups.shape[2]
            reduces = shape.algorithm in ALL_REDUCES and members > IN_SWITCH_ABOVE
            pattern = "deepep" if shape.parts and software.dispatcher == "deepep" else shape.algorithm
            self._routes[key] = Route(self.network, software, messages, volumes, reduces, pattern, members)
        return self._routes[key]
