"""Routing on a networkx graph: evenly over all shortest paths, for many pairs at once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from sim.spec import limits
from sim.spec.arrays import Floats, Ints
from sim.spec.errors import ScenarioError

EDGES_AT_ONCE = 2**23  # sources x edges in one search, to bound its memory


class Crossings(NamedTuple):
    """The edges that traffic crosses. In each row, this share of that pair's traffic crosses this edge."""

    pair: Ints
    edge: Ints
    share: Floats


class _Level(NamedTuple):
    """The nodes at one distance from each source, and the steps that lead to them from the level before."""

    keys: Ints  # source x nodes + node, rising
    paths: Floats  # how many shortest paths lead there
    first_step: Ints  # [key, and the end]
    step_from: Ints  # an index into the level before
    step_edge: Ints


class _Flows(NamedTuple):
    """Each row: this share of that pair's traffic passes this entry of a level."""

    pair: Ints
    at: Ints
    share: Floats


class Paths:
    """The shortest paths of a connected graph whose nodes are 0, 1, 2...

    An edge has a number for each direction, which indexes `tail` and `head`.
    """

    def __init__(self, graph: "nx.Graph[int]") -> None:
        self._nodes = len(graph)
        self.tail, self.head = (
            np.array(sorted(graph.to_directed(as_view=True).edges), np.int64).reshape(-1, 2).T
        )
        self._first_edge = np.searchsorted(self.tail, np.arange(self._nodes + 1))
        self._reverse = np.lexsort((self.tail, self.head))

    def edge(self, tail: Ints, head: Ints) -> Ints:
        """The number of the edge from each tail to its head."""
        return np.searchsorted(self.tail * self._nodes + self.head, tail * self._nodes + head)

    def crossings(self, source: Ints, target: Ints) -> Crossings:
        """The edges that each pair's traffic crosses, split evenly over all its shortest paths."""
        batch = np.unique(source, return_inverse=True)[1] // max(1, EDGES_AT_ONCE // max(1, len(self.tail)))
        found, rows = [Crossings(source[:0], source[:0], np.empty(0))], 0
        for number in range(batch.max(initial=-1) + 1):
            for part in self._trace(source, target, np.flatnonzero((batch == number) & (source != target))):
                check_hops(rows := rows + len(part.pair))
                found.append(part)
        return Crossings(*_joined(found))

    def _trace(self, source: Ints, target: Ints, pairs: Ints) -> Iterator[Crossings]:
        """Search outwards until each target is one step away, then follow the traffic back."""
        starts, none = np.unique(source[pairs]), pairs[:0]
        levels = [_Level(starts * self._nodes + starts, np.ones(len(starts)), none, none, none)]
        arrivals = []
        while True:
            arrived, edge = self._last_steps(levels[-1], source, target, pairs)
            arrivals.append(arrived)
            yield Crossings(arrived.pair, edge, arrived.share)
            if not len(pairs := np.setdiff1d(pairs, arrived.pair)):
                break
            levels.append(self._next_level(levels[-2:], source[pairs]))
        flows = arrivals.pop()
        while arrivals:
            level, before = levels.pop(), levels[-1]
            row, step = spread(level.first_step, flows.at)
            pair, at = flows.pair[row], level.step_from[step]
            share = (flows.share / level.paths[flows.at])[row] * before.paths[at]
            yield Crossings(pair, level.step_edge[step], share)
            keys, merged = np.unique(pair * len(before.keys) + at, return_inverse=True)
            passing = _Flows(*np.divmod(keys, len(before.keys)), np.bincount(merged, share).astype(float))
            flows = _Flows(*_joined([passing, arrivals.pop()]))

    def _last_steps(self, level: _Level, source: Ints, target: Ints, pairs: Ints) -> tuple[_Flows, Ints]:
        """The steps from this level to targets, each with its edge."""
        row, back = spread(self._first_edge, target[pairs])
        keys = source[pairs][row] * self._nodes + self.head[back]
        at = np.searchsorted(level.keys, keys).clip(max=len(level.keys) - 1)
        there = level.keys[at] == keys
        row, at = row[there], at[there]
        share = level.paths[at] / np.bincount(row, level.paths[at])[row]
        return _Flows(pairs[row], at, share), self._reverse[back[there]]

    def _next_level(self, latest: list[_Level], sources: Ints) -> _Level:
        source, node = np.divmod(latest[-1].keys, self._nodes)
        going = np.flatnonzero(np.isin(source, sources))
        row, edge = spread(self._first_edge, node[going])
        keys = source[going][row] * self._nodes + self.head[edge]
        new = np.flatnonzero(~np.isin(keys, np.concatenate([level.keys for level in latest])))
        new = new[np.argsort(keys[new], kind="stable")]
        firsts, parent = np.flatnonzero(np.diff(keys[new], prepend=-1)), going[row[new]]
        paths = np.add.reduceat(latest[-1].paths[parent], firsts)
        return _Level(keys[new[firsts]], paths, np.append(firsts, len(new)), parent, edge[new])


def _joined(tables: Sequence[tuple[Any, ...]]) -> list[Any]:
    return [np.concatenate(column) for column in zip(*tables, strict=True)]


def spread(firsts: Ints, chosen: Ints) -> tuple[Ints, Ints]:
    """The rows that the chosen items own, as two columns: the index into `chosen`, and the row.

    Item i owns the rows from firsts[i] up to firsts[i + 1], as in a CSR matrix.
    """
    counts = firsts[chosen + 1] - firsts[chosen]
    chooser = np.repeat(np.arange(len(chosen)), counts)
    return chooser, np.arange(len(chooser)) + np.repeat(firsts[chosen] - np.cumsum(counts) + counts, counts)


def check_hops(hops: int) -> None:
    """Raise if the messages of one collective cross more links in all than the limit."""
    if hops > limits.HOPS:
        raise ScenarioError(
            f"layout: the messages of one collective cross {hops:,} links in all, past the limit of "
            f"{limits.HOPS:,}; use a smaller ep or cp, more pipeline stages or fewer devices"
        )
