"""One level of a network. Each routes on a small networkx graph, and repeats that route by symmetry.

A link is named by its owner (a rank, or the first rank under a switch) and a port of that owner.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import networkx as nx
import numpy as np
from numpy.typing import NDArray

from sim.hardware.paths import PathsFrom
from sim.spec import limits
from sim.spec.device import Fabric
from sim.spec.errors import ScenarioError
from sim.spec.rules import divisors

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


class Hops(NamedTuple):
    """Each row: this share of that pair's bytes crosses this link."""

    pair: Ints
    owner: Ints
    port: Ints
    share: Floats


def check_hops(hops: int) -> None:
    if hops > limits.HOPS:
        raise ScenarioError(
            f"layout: the messages of one collective cross {hops:,} links in all, past the limit of "
            f"{limits.HOPS:,}; use a smaller ep or cp, more pipeline stages or fewer devices"
        )


class Tier(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def fabric(self) -> Fabric: ...
    def route(self, source: Ints, target: Ints) -> Hops: ...
    def bandwidth(self, owner: Ints, port: Ints) -> Floats: ...
    def ends(self, owner: int, port: int) -> tuple[str, str]: ...


@dataclass(frozen=True)
class Star:
    """Ends around a switch that never blocks. Port 0 leads to the switch and port 1 from it."""

    name: str
    fabric: Fabric
    capacity: Callable[[Ints], Floats]
    end_name: Callable[[int], str]
    hub_name: Callable[[int], str]

    def route(self, source: Ints, target: Ints) -> Hops:
        pairs = np.arange(len(source))
        ports, shares = np.repeat(_STAR_PORTS, len(source)), np.repeat(_STAR_SHARES, len(source))
        return Hops(np.concatenate([pairs, pairs]), np.concatenate([source, target]), ports, shares)

    def bandwidth(self, owner: Ints, port: Ints) -> Floats:
        return self.capacity(owner)

    def ends(self, owner: int, port: int) -> tuple[str, str]:
        end, hub = self.end_name(owner), self.hub_name(owner)
        return (hub, end) if port else (end, hub)


def _star_route() -> tuple[Ints, Floats]:
    crossed = sorted(PathsFrom(nx.star_graph(2), 1).shares(2).items(), reverse=True)
    return np.array([int(start == 0) for (start, _), _ in crossed]), np.array([share for _, share in crossed])


_STAR_PORTS, _STAR_SHARES = _star_route()


class Lattice:
    """Domains in which every device has the same links to its neighbours: a full mesh or a torus."""

    name = "scale_up"

    def __init__(self, fabric: Fabric, shape: tuple[int, ...], steps: Ints, link_bandwidth: float) -> None:
        self.fabric, self._shape, self._size = fabric, shape, math.prod(shape)
        # On a side of 2, both directions lead to one neighbour.
        self._steps, parallel = np.unique(self._index(steps.T), return_counts=True)
        self._bandwidth = link_bandwidth * parallel
        devices = np.arange(self._size)
        graph = nx.Graph(
            (device, other) for device, row in enumerate(self.neighbours(devices).tolist()) for other in row
        )
        self._paths = PathsFrom(graph, 0)
        self._routes: dict[int, tuple[Ints, Ints, Floats]] = {}

    def neighbours(self, ranks: Ints) -> Ints:
        return self._moved(ranks[:, None], self._steps)

    def displacement(self, source: Ints, target: Ints) -> Ints:
        return self._index(np.subtract(self._place(target), self._place(source)))

    def route(self, source: Ints, target: Ints) -> Hops:
        displacement = self.displacement(source, target)
        offsets, counts = np.unique(displacement, return_counts=True)
        check_hops(int(counts @ [len(self._route_from_origin(offset)[0]) for offset in offsets.tolist()]))
        parts = []
        for offset in offsets.tolist():
            starts, ports, shares = self._route_from_origin(offset)
            pairs = np.flatnonzero(displacement == offset)
            owners = self._moved(source[pairs, None], starts).ravel()
            parts.append(
                (
                    np.repeat(pairs, len(ports)),
                    owners,
                    np.tile(ports, len(pairs)),
                    np.tile(shares, len(pairs)),
                )
            )
        return Hops(*map(np.concatenate, zip(*parts, strict=True)))

    def bandwidth(self, owner: Ints, port: Ints) -> Floats:
        return np.asarray(self._bandwidth[port], dtype=np.float64)

    def ends(self, owner: int, port: int) -> tuple[str, str]:
        return str(owner), str(self.neighbours(np.array([owner]))[0, port])

    def _route_from_origin(self, offset: int) -> tuple[Ints, Ints, Floats]:
        if offset not in self._routes:
            crossed = self._paths.shares(offset)
            starts, stops = np.array(list(crossed)).T
            ports = np.searchsorted(self._steps, self.displacement(starts, stops))
            self._routes[offset] = starts, ports, np.array(list(crossed.values()))
        return self._routes[offset]

    def _place(self, ranks: Ints) -> tuple[Ints, ...]:
        return np.unravel_index(ranks % self._size, self._shape, order="F")

    def _index(self, place: Any) -> Ints:
        return np.asarray(np.ravel_multi_index(tuple(place), self._shape, mode="wrap", order="F"))

    def _moved(self, ranks: Ints, offsets: Ints) -> Ints:
        place = [here + step for here, step in zip(self._place(ranks), self._place(offsets), strict=True)]
        return ranks - ranks % self._size + self._index(place)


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


class AnyGraph:
    """A graph with no symmetry. Owners are nodes' numbers, devices first; a port is the neighbour's."""

    name = "graph"

    def __init__(self, fabric: Fabric, graph: "nx.Graph[Any]") -> None:
        self.fabric = fabric
        self._names = sorted(graph, key=lambda node: (isinstance(node, str), node))
        self._graph = nx.relabel_nodes(graph, {node: number for number, node in enumerate(self._names)})
        self._paths: dict[int, PathsFrom] = {}

    def route(self, source: Ints, target: Ints) -> Hops:
        rows = [
            (pair, *edge, share)
            for pair, ends in enumerate(zip(source.tolist(), target.tolist(), strict=True))
            for edge, share in self._shares(*ends).items()
        ]
        return Hops(*map(np.array, zip(*rows, strict=True)))

    def bandwidth(self, owner: Ints, port: Ints) -> Floats:
        return self.attribute("bandwidth", owner, port)

    def attribute(self, name: str, owner: Ints, port: Ints) -> Floats:
        return np.array(
            [self._graph.adj[a][b][name] for a, b in zip(owner.tolist(), port.tolist(), strict=True)]
        )

    def ends(self, owner: int, port: int) -> tuple[str, str]:
        return str(self._names[owner]), str(self._names[port])

    def domains(self, devices: int) -> Ints:
        """Devices whose fastest link leads to the same switch count as one node."""

        def home(rank: int) -> int:
            links = self._graph.adj[rank]
            nearest = max(links, key=lambda other: links[other]["bandwidth"], default=rank)
            return int(nearest) if isinstance(self._names[nearest], str) else rank

        return np.array([home(rank) for rank in range(devices)])

    def _shares(self, source: int, target: int) -> dict[tuple[int, int], float]:
        if source not in self._paths or not self._paths[source].reaches(target):
            distance = len(nx.bidirectional_shortest_path(self._graph, source, target)) - 1
            self._paths[source] = PathsFrom(self._graph, source, distance)
        return self._paths[source].shares(target)
