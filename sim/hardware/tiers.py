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
from sim.spec.violations import divisors


class Hops(NamedTuple):
    """The links that traffic crosses in one tier.

    In each row, this share of that pair's bytes crosses the link at this port of this owner.
    """

    pair: Ints
    owner: Ints
    port: Ints
    share: Floats


class Tier(Protocol):
    """One level of a network. Each of its links is one direction, known by an owner and a port."""

    @property
    def name(self) -> str:
        """The tier's name in `result.links`."""

    @property
    def fabric(self) -> Fabric:
        """The fabric whose efficiency and start-up cost apply to its links."""

    def route(self, source: Ints, target: Ints) -> Hops:
        """The links that each pair's bytes cross."""

    def bandwidth(self, owner: Ints, port: Ints) -> Floats:
        """The bytes/s of each link."""

    def ends(self, owner: Ints, port: Ints) -> tuple[list[str], list[str]]:
        """The names of each link's source and target."""


@dataclass(frozen=True)
class Star:
    """A tier of ends around a switch that never blocks. Port 0 leads to the switch and port 1 from it."""

    name: str
    fabric: Fabric
    capacity: Callable[[Ints], Floats]
    end_names: Callable[[Ints], list[str]]
    hub_names: Callable[[Ints], list[str]]

    def route(self, source: Ints, target: Ints) -> Hops:
        """Two links for each pair: from the source to the switch, and from there to the target."""
        pairs, ports = np.tile(np.arange(len(source)), 2), np.repeat([0, 1], len(source))
        return Hops(pairs, np.concatenate([source, target]), ports, np.ones(len(pairs)))

    def bandwidth(self, owner: Ints, port: Ints) -> Floats:
        """The bytes/s of each link, which are equal in both directions."""
        return self.capacity(owner)

    def ends(self, owner: Ints, port: Ints) -> tuple[list[str], list[str]]:
        """The names of each link's source and target."""
        names = np.array([self.end_names(owner), self.hub_names(owner)], object)
        return np.choose(port, names).tolist(), np.choose(1 - port, names).tolist()


class Lattice:
    """A tier of full meshes or tori, in which every device has the same links to its neighbours.

    Routes are found from one device, and shifted to the others.
    """

    name = "scale_up"

    def __init__(self, fabric: Fabric, shape: tuple[int, ...], steps: Ints, link_bandwidth: float) -> None:
        self.fabric, self._shape, self._size = fabric, shape, math.prod(shape)
        devices = np.arange(self._size)
        self._coordinates = np.unravel_index(devices, shape, order="F")
        # On a side of 2, both directions lead to one neighbour.
        self._steps, parallel = np.unique(self._index(steps.T), return_counts=True)
        self._bandwidth = link_bandwidth * parallel
        self._paths = Paths(nx.from_dict_of_lists(dict(enumerate(self.neighbours(devices).tolist()))))
        self._from_origin = cache(self._route_from_origin)

    @property
    def ports(self) -> int:
        """The number of neighbours of a device."""
        return len(self._steps)

    def neighbours(self, ranks: Ints) -> Ints:
        """The rank behind each port, [rank, port]."""
        return self._moved(ranks[:, None], self._steps)

    def displacement(self, source: Ints, target: Ints) -> Ints:
        """Each target's offset from its source, as the device that lies so far from device 0."""
        source, target = source % self._size, target % self._size
        return self._index([axis[target] - axis[source] for axis in self._coordinates])

    def route(self, source: Ints, target: Ints) -> Hops:
        """The links that each pair's bytes cross, split evenly over all shortest paths."""
        offsets, offset = np.unique(self.displacement(source, target), return_inverse=True)
        firsts, hops = self._from_origin(tuple(offsets.tolist()))
        check_hops(int(np.diff(firsts)[offset].sum()))
        pair, row = spread(firsts, offset)
        return Hops(pair, self._moved(source[pair], hops.owner[row]), hops.port[row], hops.share[row])

    def bandwidth(self, owner: Ints, port: Ints) -> Floats:
        """The bytes/s of each link; parallel links to one neighbour count as one."""
        return np.asarray(self._bandwidth[port], dtype=np.float64)

    def ends(self, owner: Ints, port: Ints) -> tuple[list[str], list[str]]:
        """The names of each link's source and target."""
        return rank_names(owner), rank_names(self._moved(owner, self._steps[port]))

    def _route_from_origin(self, offsets: tuple[int, ...]) -> tuple[Ints, Hops]:
        """The hops in the order of their offsets, after the first row of each."""
        pair, edge, share = self._paths.crossings(np.zeros(len(offsets), np.int64), np.array(offsets))
        order = np.argsort(pair, kind="stable")
        starts, stops = self._paths.tail[edge[order]], self._paths.head[edge[order]]
        ports = np.searchsorted(self._steps, self.displacement(starts, stops))
        firsts = np.searchsorted(pair[order], np.arange(len(offsets) + 1))
        return firsts, Hops(pair[order], starts, ports, share[order])

    def _index(self, coordinates: Any) -> Ints:
        return np.asarray(np.ravel_multi_index(tuple(coordinates), self._shape, mode="wrap", order="F"))

    def _moved(self, ranks: Ints, offsets: Ints) -> Ints:
        within = ranks % self._size
        return ranks - within + self._index([axis[within] + axis[offsets] for axis in self._coordinates])


def mesh(fabric: Fabric, size: int) -> Lattice:
    """Full meshes of `size` devices, with a device's bandwidth split evenly over its peers."""
    return Lattice(fabric, (size,), np.arange(1, size)[:, None], fabric.bandwidth / (size - 1))


def torus(fabric: Fabric, shape: tuple[int, ...], ports: int) -> Lattice:
    """Tori with these sides, with a device's bandwidth split evenly over `ports` links."""
    sides = tuple(side for side in shape if side > 1)
    axes = np.eye(len(sides), dtype=np.int64)
    return Lattice(fabric, sides, np.concatenate([axes, -axes]), fabric.bandwidth / ports)


def squarest(size: int, dimensions: int) -> tuple[int, ...]:
    """The sides, as nearly equal as they can be, that multiply to `size`."""
    if dimensions == 1:
        return (size,)
    shapes = ((side, *squarest(size // side, dimensions - 1)) for side in divisors(size))
    return min(shapes, key=sum)


def rank_names(ranks: Ints) -> list[str]:
    """The ranks as text."""
    return list(map(str, ranks.tolist()))


class AnyGraph:
    """A tier that is any graph, with no symmetry.

    An owner is a node's number, devices first; a port is the number of the neighbour.
    """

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
        """The links that each pair's bytes cross, split evenly over all shortest paths."""
        pair, edge, share = self._crossings(source.tobytes(), target.tobytes())
        return Hops(pair, self._paths.tail[edge], self._paths.head[edge], share)

    def latency(self, source: Ints, target: Ints) -> float:
        """The seconds of latency of the pair that is furthest apart."""
        pair, edge, share = self._crossings(source.tobytes(), target.tobytes())
        return float(np.bincount(pair, share * self._latency[edge]).max(initial=0.0))

    def bandwidth(self, owner: Ints, port: Ints) -> Floats:
        """The bytes/s of each link."""
        return np.asarray(self._bandwidth[self._paths.edge(owner, port)], np.float64)

    def ends(self, owner: Ints, port: Ints) -> tuple[list[str], list[str]]:
        """The names of each link's source and target."""
        names = np.array(list(map(str, self._names)), object)
        return names[owner].tolist(), names[port].tolist()

    def domains(self, devices: int) -> Ints:
        """A label for each device's node, [rank]: those whose fastest link leads to one switch share it."""

        def home(rank: int) -> int:
            links = self._graph.adj[rank]
            nearest = max(links, key=lambda other: links[other]["bandwidth"], default=rank)
            return int(nearest) if isinstance(self._names[nearest], str) else rank

        return np.array([home(rank) for rank in range(devices)])

    def _find_crossings(self, source: bytes, target: bytes) -> Crossings:
        return self._paths.crossings(np.frombuffer(source, np.int64), np.frombuffer(target, np.int64))
