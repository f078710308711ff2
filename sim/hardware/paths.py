"""Routing on a networkx graph: evenly over all shortest paths."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, cast

import networkx as nx

Edge = tuple[Any, Any]


class PathsFrom:
    def __init__(self, graph: "nx.Graph[Any]", source: Hashable, cutoff: int | None = None) -> None:
        self._source = source
        self._before = cast(dict[Any, list[Any]], nx.predecessor(graph, source, cutoff=cutoff))
        self._count = {source: 1}
        for node, before in self._before.items():  # in order of distance
            self._count.setdefault(node, sum(self._count[earlier] for earlier in before))

    def reaches(self, target: Hashable) -> bool:
        return target in self._before

    def shares(self, target: Hashable) -> dict[Edge, float]:
        """The share of the traffic to `target` that crosses each directed edge."""
        crossing: dict[Edge, float] = {}
        level = {target: 1.0}
        while self._source not in level:
            nearer: defaultdict[Any, float] = defaultdict(float)
            for node, flow in level.items():
                for earlier in self._before[node]:
                    crossing[earlier, node] = share = flow * (self._count[earlier] / self._count[node])
                    nearer[earlier] += share
            level = nearer
        return crossing
