"""The cluster's links: which ones a message crosses, and how fast they are."""

import math
from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np

from sim.hardware import tiers
from sim.hardware.paths import Edge
from sim.hardware.tiers import AnyGraph, Floats, Hops, Ints, Lattice, Star, Tier
from sim.spec.cluster import Cluster
from sim.spec.errors import ScenarioError

# A link's number holds its owner, tier and port, so that moving to other ranks is one addition.
PORTS = 2**20
OWNER_STRIDE = 4 * PORTS
_Leg = tuple[int, Ints, Ints, Ints]  # tier, pairs, their sources, their targets


class Network:
    """Scale-up domains under a scale-out tree of leaves, pods and a spine.

    Uplinks that are not oversubscribed never fill before the NICs do, so only `every_link` includes them.
    """

    def __init__(
        self, cluster: Cluster, graph: "nx.Graph[Any] | None" = None, every_link: bool = False
    ) -> None:
        self.cluster = cluster
        up, out = cluster.scale_up, cluster.scale_out
        self.domain_size = up.size
        self._rails = up.size if out.kind == "rail" and up.kind != "torus" else 1
        self._first_under = _switch_starts(cluster)
        self._own_graph = graph is not None
        uplinks = out.oversubscription * out.pod_oversubscription > 1 or every_link
        uplinks = uplinks or any(link.between for link in cluster.slow_links)
        self.tiers: list[Tier] = [self._scale_up(), self._nics(), *(self._uplinks() if uplinks else ())]
        self._dead = {fabric: np.zeros(cluster.devices, dtype=bool) for fabric in ("scale_up", "scale_out")}
        self.slow: dict[int, float] = {}
        if graph is None and (up.kind == "switch" or not any(link.dead for link in cluster.slow_links)):
            self._mark_faults()
        else:
            self._route_around_faults(self.graph() if graph is None else graph.copy())
        self._custom = self.tiers[0] if isinstance(self.tiers[0], AnyGraph) else None
        ranks = np.arange(cluster.devices)
        self.domain_of = self._custom.domains(cluster.devices) if self._custom and graph else ranks // up.size

    @property
    def lattice(self) -> Lattice | None:
        return self.tiers[0] if isinstance(self.tiers[0], Lattice) else None

    @property
    def regular(self) -> bool:
        """Whether every node is like every other, and no link belongs to several nodes."""
        return len(self.tiers) == 2 and not self.cluster.slow_links

    def route(self, source: Ints, target: Ints) -> tuple[Ints, Ints, Floats]:
        """Rows of (pair, link, share of that pair's bytes)."""
        parts = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        for tier, pairs, starts, stops in self._legs(source, target):
            moving = starts != stops
            if moving.any():
                hops = self.tiers[tier].route(starts[moving], stops[moving])
                parts.append((pairs[moving][hops.pair], _number(tier, hops), hops.share))
        pair, link, share = map(np.concatenate, zip(*parts, strict=True))
        return pair, link, share

    def bandwidth(self, links: Ints) -> Floats:
        """As stated, after slow links."""
        owner, port = links // OWNER_STRIDE, links % PORTS
        result = np.empty(len(links))
        for index, tier in enumerate(self.tiers):
            mine = tier_of(links) == index
            result[mine] = tier.bandwidth(owner[mine], port[mine])
        for link, factor in self.slow.items():
            result[links == link] /= factor
        return result

    def latency(self, source: Ints, target: Ints) -> float:
        """Of one step in which all these pairs send."""
        if not len(source):
            return 0.0
        if self._custom:
            hops = self._custom.route(source, target)
            along = hops.share * self._custom.attribute("latency", hops.owner, hops.port)
            return float(np.bincount(hops.pair, along).max())
        far = (self.domain_of[source] != self.domain_of[target]).any()
        return (self.cluster.scale_out if far else self.cluster.scale_up).latency

    def slow_owners(self) -> set[int]:
        return {link // OWNER_STRIDE for link in self.slow}

    def ends(self, link: int) -> tuple[str, str]:
        return self.tiers[link % OWNER_STRIDE // PORTS].ends(link // OWNER_STRIDE, link % PORTS)

    def switch_above(self, ranks: Ints, level: int) -> Ints:
        """The leaf (level 0) or pod (1) of each rank, as the first rank of its rail under it."""
        first = self._first_under[level]
        return first[np.searchsorted(first, ranks, side="right") - 1] + ranks % self._rails

    def graph(self) -> "nx.Graph[Any]":
        """The whole cluster. Ranks are numbers and switches are names."""
        graph: nx.Graph[Any] = nx.empty_graph(self.cluster.devices)
        for tier, link in self._all_links():
            ends = map(_node, self.ends(link))
            bandwidth = float(self.bandwidth(np.array([link]))[0])
            latency = tier.fabric.latency / (1 if isinstance(tier, Lattice) else 2) * (tier in self.tiers[:2])
            graph.add_edge(*ends, bandwidth=bandwidth, latency=latency)
        return graph

    def _all_links(self, ranks: Ints | None = None) -> Iterator[tuple[Tier, int]]:
        """One direction of a star's links; both of a lattice's."""
        ranks = np.arange(self.cluster.devices) if ranks is None else ranks
        for index, tier in enumerate(self.tiers):
            if index == 1 and self.cluster.devices <= self.domain_size:
                return
            owners = ranks if index < 2 else np.unique(self.switch_above(ranks, index - 2))
            ports = tier.neighbours(ranks[:1]).shape[1] if isinstance(tier, Lattice) else 1
            for owner in owners.tolist():
                yield from ((tier, owner * OWNER_STRIDE + index * PORTS + port) for port in range(ports))

    def _legs(self, source: Ints, target: Ints) -> Iterator[_Leg]:
        pairs = np.arange(len(source))
        if self._custom:
            yield 0, pairs, source, target
            return
        cut_off = self._dead["scale_up"]
        near = (self.domain_of[source] == self.domain_of[target]) & ~cut_off[source] & ~cut_off[target]
        yield 0, pairs[near], source[near], target[near]
        pairs, source, target = pairs[~near], source[~near], target[~near]
        # NCCL's PXN: cross to the target's rail inside the node, and leave by that device's NIC.
        entry = self._nic_of[target]
        exit_ = source - source % self._rails + entry % self._rails
        exit_ = np.where(exit_ < self.cluster.devices, exit_, source)
        exit_ = self._nic_of[np.where(cut_off[source] | cut_off[exit_] | (exit_ == entry), source, exit_)]
        yield 0, pairs, source, exit_
        yield 1, pairs, exit_, entry
        yield 0, pairs, entry, target
        for level in range(len(self.tiers) - 2):
            yield level + 2, pairs, self.switch_above(exit_, level), self.switch_above(entry, level)

    def _scale_up(self) -> Tier:
        up, devices = self.cluster.scale_up, self.cluster.devices
        if up.kind == "mesh" and up.size > 1:
            return tiers.mesh(up, up.size)
        if up.kind == "torus" and min(up.size, devices) > 1:
            shape = up.shape or tiers.squarest(up.size, 3)
            ports = 2 * sum(side > 1 for side in shape)
            return tiers.torus(
                up, shape if devices >= up.size else tiers.squarest(devices, ports // 2), ports
            )
        return Star(
            "scale_up",
            up,
            lambda ranks: np.full(len(ranks), up.bandwidth),
            str,
            lambda r: f"switch{r // up.size}",
        )

    def _nics(self) -> Tier:
        out = self.cluster.scale_out
        return Star(
            "nic",
            out,
            lambda ranks: np.full(len(ranks), out.bandwidth),
            str,
            lambda r: self._switch_name(r, 0),
        )

    def _uplinks(self) -> Iterator[Tier]:
        out = self.cluster.scale_out
        ratios = (out.oversubscription, out.oversubscription * out.pod_oversubscription)
        for level, first in enumerate(self._first_under):

            def capacity(owners: Ints, first: Ints = first, ratio: float = ratios[level]) -> Floats:
                sizes = np.diff(first)[np.searchsorted(first, owners, side="right") - 1]
                return np.asarray(sizes / self._rails * out.bandwidth / ratio)

            def name(rank: int, level: int = level) -> str:
                return self._switch_name(rank, level)

            def above(rank: int, level: int = level) -> str:
                return self._switch_name(rank, level + 1)

            yield Star(("leaf_uplink", "pod_uplink")[level], out, capacity, name, above)

    def _switch_name(self, rank: int, level: int) -> str:
        if level == len(self._first_under):
            return "spine"
        number = int(np.searchsorted(self._first_under[level], rank, side="right")) - 1
        return f"{('leaf', 'pod')[level]}{number}" + (f".rail{rank % self._rails}" if self._rails > 1 else "")

    def _mark_faults(self) -> None:
        for fault in self.cluster.slow_links:
            links = (
                self._links_of(fault.rank, fault.fabric)
                if fault.between is None
                else self._between(fault.between)
            )
            tier, owner = int(tier_of(np.array(links))[0]), links[0] // OWNER_STRIDE
            if fault.dead and tier > 1:
                under = np.flatnonzero(self.switch_above(np.arange(self.cluster.devices), tier - 2) == owner)
                raise _disconnected(
                    under.tolist(), "it stands for all uplinks of that switch, so give a factor"
                )
            if fault.dead:
                self._dead[("scale_up", "scale_out")[tier]][owner] = True
            for link in links:
                self.slow[link] = self.slow.get(link, 1.0) * fault.factor
        # A rank with a dead NIC borrows the next live one of its node.
        self._nic_of = np.arange(self.cluster.devices)
        for rank in np.flatnonzero(self._dead["scale_out"]).tolist():
            node = rank - rank % self.domain_size + (rank + np.arange(self.domain_size)) % self.domain_size
            node = node[node < self.cluster.devices]
            live = node[~(self._dead["scale_out"] | self._dead["scale_up"])[node]]
            if self._dead["scale_up"][rank]:
                raise _disconnected([rank], "both its ports are dead")
            if not len(live) and self.cluster.devices > self.domain_size:
                raise _disconnected(sorted(node.tolist()), "their node has no live NIC")
            self._nic_of[rank] = live[0] if len(live) else rank

    def _links_of(self, rank: int | None, fabric: str) -> list[int]:
        assert rank is not None
        if fabric == "scale_up" and self.lattice:
            others = self.lattice.neighbours(np.array([rank]))[0].tolist()
            return [link for other in others for link in self._between((str(rank), str(other)))]
        return [rank * OWNER_STRIDE + (fabric == "scale_out") * PORTS + port for port in (0, 1)]

    def _between(self, names: tuple[str, str]) -> list[int]:
        ranks = [int(name) for name in names if name.isdecimal() and int(name) < self.cluster.devices]
        links = []
        for tier, link in self._all_links(np.array(ranks) if ranks else None):
            if set(self.ends(link)) == set(names):
                links += [link, link + 1] if isinstance(tier, Star) else [link]
        if not links:
            raise _no_link(names)
        return links

    def _route_around_faults(self, graph: "nx.Graph[Any]") -> None:
        for fault in self.cluster.slow_links:
            edges: list[Edge]
            if fault.between:
                edges = [(_node(fault.between[0]), _node(fault.between[1]))]
                if not graph.has_edge(*edges[0]):
                    raise _no_link(fault.between)
            else:
                edges = [(fault.rank, other) for other in graph.adj.get(fault.rank, ())]
                if not self._own_graph:
                    edges = [
                        edge for edge in edges if isinstance(edge[1], int) == (fault.fabric == "scale_up")
                    ]
            for edge in edges:
                graph.edges[edge]["bandwidth"] /= fault.factor
            graph.remove_edges_from(edges if fault.dead else ())
        ranks = set(range(self.cluster.devices))
        if absent := sorted(ranks - set(graph)):
            message = f"cluster.graph: {len(ranks)} devices are asked for, but it has no rank {absent[0]}"
            raise ScenarioError(f"{message}; name devices 0, 1, 2, ... or lower cluster.devices")
        largest = max(nx.connected_components(graph), key=lambda nodes: len(nodes & ranks))
        if ranks - largest:
            raise _disconnected(sorted(ranks - largest), "add a link, or bring a dead one back")
        self.tiers = [AnyGraph(self.cluster.scale_out if self._own_graph else self.cluster.scale_up, graph)]


def tier_of(links: Ints) -> Ints:
    return links % OWNER_STRIDE // PORTS


def _node(name: str) -> int | str:
    return int(name) if name.isdecimal() else name


def _number(tier: int, hops: Hops) -> Ints:
    return hops.owner * OWNER_STRIDE + tier * PORTS + hops.port


def _switch_starts(cluster: Cluster) -> list[Ints]:
    """For leaves, and pods if any: the first rank under each, and the end of the last."""
    out, size = cluster.scale_out, cluster.scale_up.size
    levels: list[Ints] = []
    below = np.arange(math.ceil(cluster.devices / size) + 1) * size
    for counts in filter(None, (out.nodes_per_leaf, out.leaves_per_pod)):
        sizes = np.resize(counts, len(below))
        edges = np.concatenate([[0], np.cumsum(sizes)])
        edges = edges[: np.searchsorted(edges, len(below) - 1) + 1]
        # A switch that the job fills only in part keeps all its uplinks.
        end = max(below[-1], below[edges[-2]] + sizes[len(edges) - 2] * below[1])
        below = np.append(below[edges[:-1]], end)
        levels.append(below)
    return levels


def _disconnected(ranks: list[int], reason: str) -> ScenarioError:
    named = ", ".join(map(str, ranks[:16])) + (f" and {len(ranks) - 16} more" if len(ranks) > 16 else "")
    return ScenarioError(
        f"cluster: the network is disconnected: rank {named} cannot reach the others; {reason}"
    )


def _no_link(names: tuple[str, str]) -> ScenarioError:
    return ScenarioError(
        f"cluster.slow_links: no link joins '{names[0]}' and '{names[1]}'; result.links has the names"
    )
