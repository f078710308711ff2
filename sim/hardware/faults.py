"""What `cluster.slow_links` does to a network."""

from typing import Any

import networkx as nx
import numpy as np

from sim.hardware.fabrics import NICS, SCALE_UP, UPLINKS, Fabrics, node_named
from sim.hardware.link_ids import link_id, owner_of, tier_of
from sim.spec.arrays import Ints
from sim.spec.cluster import Cluster, SlowLink
from sim.spec.errors import ScenarioError


class Faults:
    """Slow and dead links on fabrics that keep their shape. A rank with a dead port uses another."""

    def __init__(self, fabrics: Fabrics, faults: tuple[SlowLink, ...]) -> None:
        self._fabrics, self._devices = fabrics, fabrics.cluster.devices
        self.slowdowns: dict[int, float] = {}  # by link
        self._dead = np.zeros((UPLINKS, self._devices), bool)  # [tier, rank]
        for fault in faults:
            self._mark(fault)
        self.cut_off = self._dead[SCALE_UP]  # from its node, so that it uses its NIC for everything
        self.nic_of = np.arange(self._devices)
        for rank in np.flatnonzero(self._dead[NICS]).tolist():
            self.nic_of[rank] = self._borrowed_nic(rank)

    def _mark(self, fault: SlowLink) -> None:
        links = (
            self._between(fault.between) if fault.between else self._links_of(fault.rank or 0, fault.fabric)
        )
        tier, owner = tier_of(links[0]), owner_of(links[0])
        if fault.dead and tier >= UPLINKS:
            under = self._fabrics.switch_above(np.arange(self._devices), tier - UPLINKS) == owner
            reason = "it stands for all uplinks of that switch, so give a factor"
            raise _disconnected(np.flatnonzero(under).tolist(), reason)
        if fault.dead:
            self._dead[tier, owner] = True
        for link in links:
            self.slowdowns[link] = self.slowdowns.get(link, 1.0) * fault.factor

    def _borrowed_nic(self, rank: int) -> int:
        """The rank whose NIC stands in for this rank's dead one: the next live one of its node."""
        if self.cut_off[rank]:
            raise _disconnected([rank], "both its ports are dead")
        size = self._fabrics.domain_size
        node = rank - rank % size + (rank + np.arange(size)) % size
        node = node[node < self._devices]
        live = node[~self._dead[:, node].any(axis=0)]
        if not len(live) and self._devices > size:
            raise _disconnected(sorted(node.tolist()), "their node has no live NIC")
        return int(live[0]) if len(live) else rank

    def _links_of(self, rank: int, fabric: str) -> list[int]:
        if fabric == "scale_up" and (lattice := self._fabrics.lattice):
            others = lattice.neighbours(np.array([rank]))[0].tolist()
            return [link for other in others for link in self._between((str(rank), str(other)))]
        return [link_id(SCALE_UP if fabric == "scale_up" else NICS, rank, port) for port in (0, 1)]

    def _between(self, names: tuple[str, str]) -> list[int]:
        """The links that join two named ends, in both directions."""
        ranks = [int(name) for name in names if name.isdecimal() and int(name) < self._devices]
        near: Ints = self._fabrics.links_above(np.array(ranks) if ranks else np.arange(self._devices))
        links = []
        for link, *ends in zip(near.tolist(), *self._fabrics.ends(near), strict=True):
            if set(ends) == set(names):
                # Each end of a lattice's link owns one direction; a star's other is its next port.
                links += [link] if self._fabrics.lattice and tier_of(link) == SCALE_UP else [link, link + 1]
        if not links:
            raise _no_link(names)
        return links


def apply_to_graph(graph: "nx.Graph[Any]", cluster: Cluster) -> None:
    """Slow and remove the graph's edges, and check that it still joins all the ranks."""
    for fault in cluster.slow_links:
        edges = _edges_of(fault, graph, by_fabric=cluster.graph is None)
        for edge in edges:
            graph.edges[edge]["bandwidth"] /= fault.factor
        if fault.dead:
            graph.remove_edges_from(edges)
    ranks = set(range(cluster.devices))
    if absent := sorted(ranks - set(graph)):
        message = f"cluster.graph: {len(ranks)} devices are asked for, but it has no rank {absent[0]}"
        raise ScenarioError(f"{message}; name devices 0, 1, 2, ... or lower cluster.devices")
    largest = max(nx.connected_components(graph), key=lambda nodes: len(nodes & ranks))
    if ranks - largest:
        raise _disconnected(sorted(ranks - largest), "add a link, or bring a dead one back")


def _edges_of(fault: SlowLink, graph: "nx.Graph[Any]", by_fabric: bool) -> list[tuple[Any, Any]]:
    if fault.between:
        edge = node_named(fault.between[0]), node_named(fault.between[1])
        if not graph.has_edge(*edge):
            raise _no_link(fault.between)
        return [edge]
    others = list(graph.adj.get(fault.rank, ()))
    if by_fabric:  # a lattice's scale-up links are those that lead to other ranks
        others = [other for other in others if isinstance(other, int) == (fault.fabric == "scale_up")]
    return [(fault.rank, other) for other in others]


def _disconnected(ranks: list[int], reason: str) -> ScenarioError:
    named = ", ".join(map(str, ranks[:16])) + (f" and {len(ranks) - 16} more" if len(ranks) > 16 else "")
    return ScenarioError(
        f"cluster: the network is disconnected: rank {named} cannot reach the others; {reason}"
    )


def _no_link(names: tuple[str, str]) -> ScenarioError:
    return ScenarioError(
        f"cluster.slow_links: no link joins '{names[0]}' and '{names[1]}'; result.links has the names"
    )
