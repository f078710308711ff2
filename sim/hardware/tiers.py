"""One level of a network: a star, a mesh or torus, or any graph."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

import networkx as nx
import numpy as np

from sim.hardware.paths import Crossings, Paths, check_hops, spread
from sim.spec.arrays import Floats, Ints
from sim.spec.device import Fabric
from sim.spec.rules import divisors


class Hops(NamedTuple):
    """Each row: this share of that pair's bytes crosses the link at this port of this owner."""

    pair: Ints
    owner: Ints
    port: Ints
    share: Floats


class Tier(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def fabric(self) -> Fabric: ...
    def route(self, source: Ints, target: Ints) -> Hops: ...
    def bandwidth(self, owner: Ints, port: Ints) -> Floats: ...
    def ends(self, owner: Ints, port: Ints) -> tuple[list[str], list[str]]: ...


@dataclass(frozen=True)
class Star:
    """Ends around a switch that never blocks. Port 0 leads to the switch and port 1 from it."""

    name: str
    fabric: Fabric
    capacity: Callable[[Ints], Floats]
    end_names: Callable[[Ints], list[str]]
    hub_names: Callable[[Ints], list[str]]

    def route(self, source: Ints, target: Ints) -> Hops:
        pairs, ports = np.tile(np.arange(len(source)), 2), np.repeat([0, 1], len(source))
        return Hops(pairs, np.concatenate([source, target]), ports, np.ones(len(pairs)))

    def bandwidth(self, owner: Ints, port: Ints) -> Floats:
        return self.capacity(owner)

    def ends(self, owner: Ints, port: Ints) -> tuple[list[str], list[str]]:
        names = np.array([self.end_names(owner), self.hub_names(owner)], object)
        return np.choose(port, names).tolist(), np.choose(1 - port, names).tolist()


class Lattice:
    """Domains in which every device has the same links to its neighbours: a full mesh or a torus.

    Routes are found from one device, and moved to the others.
    """

    name = "scale_up"

    def __init__(self, fabric: Fabric, shape: tuple[int, ...], steps: Ints, link_bandwidth: float) -> None:
        self.fabric, self._shape, self._size = fabric, shape, math.prod(shape)
        devices = np.arange(self._size)
        self._places = np.unravel_index(devices, shape, order="F")
        # On a side of 2, both directions lead to one neighbour.
        self._steps, parallel = np.unique(self._index(steps.T), return_counts=True)
        self._bandwidth = link_bandwidth * parallel
        self._paths = Paths(nx.from_dict_of_lists(dict(enumerate(self.neighbours(devices).tolist()))))
        self._from_origin = cache(self._route_from_origin)

    @property
    def ports(self) -> int:
        return len(self._steps)

    def neighbours(self, ranks: Ints) -> Ints:
        return self._moved(ranks[:, None], self._steps)

    def displacement(self, source: Ints, target: Ints) -> Ints:
        source, target = source % self._size, target % self._size
        return self._index([place[target] - place[source] for place in self._places])

    def route(self, source: Ints, target: Ints) -> Hops:
        offsets, offset = np.unique(self.displacement(source, target), return_inverse=True)
        firsts, hops = self._from_origin(tuple(offsets.tolist()))
        check_hops(int(np.diff(firsts)[offset].sum()))
        pair, row = spread(firsts, offset)
        return Hops(pair, self._moved(source[pair], hops.owner[row]), hops.port[row], hops.share[row])

    def bandwidth(self, owner: Ints, port: Ints) -> Floats:
        return np.asarray(self._bandwidth[port], dtype=np.float64)

    def ends(self, owner: Ints, port: Ints) -> tuple[list[str], list[str]]:
        return rank_names(owner), rank_names(self._moved(owner, self._steps[port]))

    def _route_from_origin(self, offsets: tuple[int, ...]) -> tuple[Ints, Hops]:
        """The hops in the order of their offsets, after the first row of each."""
        pair, edge, share = self._paths.crossings(np.zeros(len(offsets), np.int64), np.array(offsets))
        order = np.argsort(pair, kind="stable")
        starts, stops = self._paths.tail[edge[order]], self._paths.head[edge[order]]
        ports = np.searchsorted(self._steps, self.displacement(starts, stops))
        firsts = np.searchsorted(pair[order], np.arange(len(offsets) + 1))
        return firsts, Hops(pair[order], starts, ports, share[order])

    def _index(self, place: Any) -> Ints:
        return np.asarray(np.ravel_multi_index(tuple(place), self._shape, mode="wrap", order="F"))

    def _moved(self, ranks: Ints, offsets: Ints) -> Ints:
        within = ranks % self._size
        return ranks - within + self._index([place[within] + place[offsets] for place in self._places])


def mesh(fabric: Fabric, size: int) -> Lattice:
    return Lattice(fabric, (size,), np.arange(1, size)[:, None], fabric.bandwidth / (size - 1))


def torus(fabric: Fabric, shape: tuple[int, ...], ports: int) -> Lattice:
    sides = tuple(side for side in shape if side > 1)
    axes = np.eye(len(sides), dtype=np.int64)
    return Lattice(fabric, sides, np.concatenate([axes, -axes]), fabric.bandwidth / ports)


def squarest(size: int, dimensions: int) -> tuple[int, ...]:
    if dimensions == 1:
        return (size,)
    shapes = ((side, *squarest(size // side, dimensions - 1)) for side in divisors(size))
    return min(shapes, key=sum)


def rank_names(ranks: Ints) -> list[str]:
    return list(map(str, ranks.tolist()))


class AnyGraph:
    """A graph with no symmetry. Owners are nodes' numbers, devices first; a port is the neighbour's."""

    name = "graph"

    def __init__(self, fabric: Fabric, graph: "nx.Graph[Any]") -> None:
        self.fabric = fabric
        self._names = sorted(graph, key=lambda node: (isinstance(node, str), node))
        self._graph = nx.relabel_nodes(graph, {node: number for number, node in enumerate(self._names)})
        self._paths = Paths(self._graph)
        edges = zip(self._paths.tail.tolist(), self._paths.head.tolist(), strict=True)
        links = list(map(self._graph.edges.__getitem__, edges))
        self._bandwidth, self._latency = (
            np.array([link[key] for link in links]) for key in ("bandwidth", "latency")
        )
        # A collective asks for the latency of its pairs, and then for their route.
        self._crossings = lru_cache(maxsize=2)(self._find_crossings)

    def route(self, source: Ints, target: Ints) -> Hops:
        pair, edge, share = self._crossings(source.tobytes(), target.tobytes())
        return Hops(pair, self._paths.tail[edge], self._paths.head[edge], share)

    def latency(self, source: Ints, target: Ints) -> float:
        """Of the pair that is furthest apart."""
        pair, edge, share = self._crossings(source.tobytes(), target.tobytes())
        return float(np.bincount(pair, share * self._latency[edge]).max(initial=0.0))

    def bandwidth(self, owner: Ints, port: Ints) -> Floats:
        return np.asarray(self._bandwidth[self._paths.edge(owner, port)], np.float64)

    def ends(self, owner: Ints, port: Ints) -> tuple[list[str], list[str]]:
        names = np.array(list(map(str, self._names)), object)
        return names[owner].tolist(), names[port].tolist()

    def domains(self, devices: int) -> Ints:
        """Devices whose fastest link leads to the same switch count as one node."""

        def home(rank: int) -> int:
            links = self._graph.adj[rank]
            nearest = max(links, key=lambda other: links[other]["bandwidth"], default=rank)
            return int(nearest) if isinstance(self._names[nearest], str) else rank

        return np.array([home(rank) for rank in range(devices)])

    def _find_crossings(self, source: bytes, target: bytes) -> Crossings:
        return self._paths.crossings(np.frombuffer(source, np.int64), np.frombuffer(target, np.int64))
