"""Which links a message crosses, and how fast they are, on a cluster with its faults."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from sim.hardware.fabrics import NICS, SCALE_UP, UPLINKS, Fabrics
from sim.hardware.faults import Faults, apply_to_graph
from sim.hardware.link_ids import link_id, owner_of, tier_of
from sim.hardware.tiers import AnyGraph
from sim.spec.arrays import Floats, Ints
from sim.spec.cluster import Cluster
from sim.spec.device import Fabric

_Leg = tuple[int, Ints, Ints, Ints]  # tier, pairs, their sources, their targets


class Network(Fabrics):
    """A cluster's links with their faults, and the routes of messages over them.

    A user's graph takes the place of all tiers. So does the cluster's own, if a mesh or torus lost a link.
    """

    def __init__(
        self, cluster: Cluster, graph: "nx.Graph[Any] | None" = None, every_link: bool = False
    ) -> None:
        super().__init__(cluster, every_link)
        self.domain_of = np.arange(cluster.devices) // self.domain_size
        self._any_graph: AnyGraph | None = None
        broken = cluster.scale_up.kind != "switch" and any(link.dead for link in cluster.slow_links)
        self._faults = Faults(self, () if graph or broken else cluster.slow_links)
        if graph or broken:
            apply_to_graph(damaged := graph.copy() if graph else self.graph(), cluster)
            self._any_graph = AnyGraph(cluster.scale_out if graph else cluster.scale_up, damaged)
            self.tiers, self.uplink_levels = [self._any_graph], 0
            if graph:
                self.domain_of = self._any_graph.domains(cluster.devices)

    @property
    def has_symmetry(self) -> bool:
        """Whether the network is built from regular tiers, so that symmetry reduction can apply."""
        return self._any_graph is None

    @property
    def has_uplinks(self) -> bool:
        """Whether the uplinks of leaves, and of any pods, are modelled."""
        return self.uplink_levels > 0

    @property
    def usual_hops(self) -> int:
        """The links that a message between far ranks crosses, taken as two for each tier on its way."""
        return 2 if self._any_graph else 2 * (UPLINKS + self.uplink_levels)

    @cached_property
    def period(self) -> int | None:
        """The number of ranks after which the network repeats, so that a route can be shifted; or None."""
        sizes = [{self.domain_size}]
        if self.has_uplinks:
            sizes += [set(np.diff(firsts).tolist()) for firsts in self._first_under]
        alike = self.has_symmetry and not self.cluster.slow_links and all(len(each) == 1 for each in sizes)
        period: int = max(sizes[-1])
        return period if alike and self.cluster.devices % period == 0 else None

    def route(self, source: Ints, target: Ints) -> tuple[Ints, Ints, Floats]:
        """The links that each pair's bytes cross, as columns: pair, link id, share of that pair's bytes."""
        parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        for tier, pairs, starts, stops in self._legs(source, target):
            moving = starts != stops
            if moving.any():
                hops = self.tiers[tier].route(starts[moving], stops[moving])
                parts.append((pairs[moving][hops.pair], link_id(tier, hops.owner, hops.port), hops.share))
        pair, link, share = map(np.concatenate, zip(*parts, strict=True))
        return pair, link, share

    def bandwidth(self, links: Ints) -> Floats:
        """The bytes/s of each link: as stated, over the factor of a slow link."""
        result = super().bandwidth(links)
        if slowdowns := self._faults.slowdowns:
            slow = np.isin(links, list(slowdowns))
            result[slow] /= [slowdowns[link] for link in links[slow].tolist()]
        return result

    def latency(self, source: Ints, target: Ints) -> float:
        """The seconds of latency of one step in which all these pairs send."""
        if not len(source):
            return 0.0
        if self._any_graph:
            return self._any_graph.latency(source, target)
        far = (self.domain_of[source] != self.domain_of[target]).any()
        return (self.cluster.scale_out if far else self.cluster.scale_up).latency

    def outermost_fabric(self, links: Ints) -> Fabric:
        """The fabric that sets the start-up cost of a transfer over these links: scale-out, if it is used."""
        used = [self.tiers[tier].fabric for tier in np.flatnonzero(np.bincount(tier_of(links)))]
        return next((fabric for fabric in used if fabric is self.cluster.scale_out), used[0])

    def faulty_owners(self) -> list[int]:
        """The ranks that own a slow or dead link, in rising order."""
        return sorted(set(map(owner_of, self._faults.slowdowns)))

    def _legs(self, source: Ints, target: Ints) -> Iterator[_Leg]:
        pairs = np.arange(len(source))
        if self._any_graph:
            yield 0, pairs, source, target
            return
        cut_off = self._faults.cut_off
        near = (self.domain_of[source] == self.domain_of[target]) & ~cut_off[source] & ~cut_off[target]
        yield SCALE_UP, pairs[near], source[near], target[near]
        pairs, source, target = pairs[~near], source[~near], target[~near]
        # NCCL's PXN: cross to the target's rail inside the node, and leave by that device's NIC.
        entry = self._faults.nic_of[target]
        exit_ = source - source % self.rails + entry % self.rails
        exit_ = np.where(exit_ < self.cluster.devices, exit_, source)
        exit_ = self._faults.nic_of[
            np.where(cut_off[source] | cut_off[exit_] | (exit_ == entry), source, exit_)
        ]
        yield SCALE_UP, pairs, source, exit_
        yield NICS, pairs, exit_, entry
        yield SCALE_UP, pairs, entry, target
        for level in range(self.uplink_levels):
            yield UPLINKS + level, pairs, self.switch_above(exit_, level), self.switch_above(entry, level)
