"""Every valid layout of some spaces, in the order of its first floors."""

from collections.abc import Iterator

import numpy as np

from sim.analysis.memory import room
from sim.spec.arrays import Floats
from sim.study.search.kits import Kits
from sim.study.search.leads import ROUNDING, Candidate, Lead
from sim.study.search.memory_floor import memory_floor
from sim.study.search.rack import Rack, racks_of
from sim.study.search.space import Space
from sim.study.search.time_floor import time_floor


class Screened:
    """Leads are made only as they are asked for."""

    def __init__(self, spaces: list[Space]) -> None:
        self.considered = 0
        self.own: list[Lead] = []
        self._racks: list[Rack] = []
        for space in spaces:
            self._add(space)

    def everything(self) -> Iterator[Candidate]:
        yield from (lead.candidate(0) for lead in self.own)
        for rack in self._racks:
            space = rack.columns.space
            for row in range(len(rack.kits)):
                yield from (
                    Candidate(space, rack.kit(row), rack.chain, zero) for zero in space.zeros(rack.chain)
                )

    def fastest_first(self) -> Iterator[tuple[float, Lead]]:
        """Those that may fit, each with its least time."""
        keys, floors = [], []
        for rack in self._racks:
            memory = memory_floor(rack, np.arange(len(rack.kits))).max(axis=2)
            fitting = memory * ROUNDING <= room(rack.base)
            rows = np.flatnonzero(fitting.any(axis=0))
            time = np.zeros_like(memory)
            if len(rows):
                time[:, rows] = time_floor(rack, rows).max(axis=2)
            keys.append(np.where(fitting, time, np.inf).min(axis=0))
            floors.append((time, memory))
        return self._in_order(keys, floors)

    def smallest_first(self) -> Iterator[tuple[float, Lead]]:
        memories = [memory_floor(rack, np.arange(len(rack.kits))).max(axis=2) for rack in self._racks]
        return self._in_order(
            [each.min(axis=0) for each in memories], [(0 * each, each) for each in memories]
        )

    def _in_order(
        self, keys: list[Floats], floors: list[tuple[Floats, Floats]]
    ) -> Iterator[tuple[float, Lead]]:
        joined, firsts = np.concatenate([[], *keys]), np.cumsum([0, *map(len, keys)])
        for index in np.argsort(joined, kind="stable")[: np.isfinite(joined).sum()]:
            number = int(np.searchsorted(firsts, index, side="right")) - 1
            rack, row, (time, memory) = self._racks[number], int(index - firsts[number]), floors[number]
            space = rack.columns.space
            zeros = space.zeros(rack.chain)
            yield (
                joined[index],
                Lead(space, rack.kit(row), rack.chain, zeros, time[:, row], memory[:, row], (rack, row)),
            )

    def _add(self, space: Space) -> None:
        columns, own, known = Kits(space), space.own(), False
        for chain, kits in space.valid():
            self.considered += len(kits) * len(space.zeros(chain))
            self._racks += racks_of(columns, chain, np.array(kits))
            if own:
                kit, plain, zero = space.identity(*own)
                if plain == chain and zero in space.zeros(chain) and kit in map(space.kits.__getitem__, kits):
                    known = True
        if own:
            self.considered += not known
            self.own.append(Lead(space, own[0], own[1], [own[2]], np.zeros(1), np.zeros(1)))
