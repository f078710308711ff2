"""Layouts that are still in the running, and the ever closer floors that can be put under each."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median_low

import numpy as np

from sim.analysis.memory import fits
from sim.hardware.tiers import Floats
from sim.routing.replay import replayed_steps
from sim.study.grid import Settings
from sim.study.search_path import Path
from sim.study.search_probe import Routes
from sim.study.search_replica import one_replica_floor
from sim.study.search_screen import Rack, Screen
from sim.study.search_space import Chain, Kit, Space

REHEARSED = 2  # positions, the busiest first
ROUNDING = 1 - 1e-6  # floors add the engine's numbers in another order, some in single precision


@dataclass(frozen=True)
class Candidate:
    space: Space
    kit: Kit
    chain: Chain
    zero: int

    @property
    def settings(self) -> Settings:
        return self.space.settings(self.kit, self.chain, self.zero)

    @property
    def identity(self) -> tuple[object, ...]:
        return self.space, *self.space.identity(self.kit, self.chain, self.zero)


@dataclass(eq=False)
class Lead:
    """A kit on a chain, at several ZeRO stages. Floors are [zero], and only ever rise."""

    space: Space
    kit: Kit
    chain: Chain
    zeros: list[int]
    time: Floats
    memory: Floats
    seat: tuple[Rack, int] | None = None  # where it was screened
    _steps: Iterator[None] | None = field(default=None, repr=False)
    _settled: set[int] = field(default_factory=set)

    def candidate(self, index: int) -> Candidate:
        return Candidate(self.space, self.kit, self.chain, self.zeros[index])

    def may_fit(self) -> list[int]:
        return [
            index for index, size in enumerate(self.memory.tolist()) if fits(self.space.base, size * ROUNDING)
        ]

    def tighten(self, routes: Routes) -> bool:
        """Take the next, dearer look. False once there is none."""
        self._steps = self._steps or self._looks(routes)
        return next(self._steps, False) is None

    def tighten_at(self, index: int) -> bool:
        """The last look, which is at one ZeRO stage. False if it has been taken."""
        if index in self._settled:
            return False
        self._settled.add(index)
        floor = one_replica_floor(self.space.load(self.candidate(index).settings))
        self.time[index] = max(self.time[index], floor)
        return True

    def _looks(self, routes: Routes) -> Iterator[None]:
        fullest = 0
        if self.seat:
            yield from self._screen_closely(*self.seat)
            fullest = int(self.seat[0].memory(np.array([self.seat[1]]))[0, 0].argmax())
        self._follow_path(fullest, routes)
        yield

    def _screen_closely(self, rack: Rack, row: int) -> Iterator[None]:
        rows, drawn = np.array([row]), None
        floors = rack.time(rows)[:, 0]
        if skewed := rack.screen.meter.skewed:
            # Drawing loads is dear and tells little of woven pairs, so these get only the busiest position.
            everywhere = [np.arange(self.chain.pp)] * (self.chain.pp > 1 and not rack.woven)
            for drawn in (floors[0].argmax()[None], *everywhere):
                floors = rack.time(rows, drawn)[:, 0]
                self.time = np.maximum(self.time, floors.max(axis=1))
                yield
        for position in np.argsort(-floors[0])[: 1 if skewed else REHEARSED].tolist():
            self.time = np.maximum(self.time, rack.rehearsed(row, position, drawn))
            yield

    def _follow_path(self, fullest: int, routes: Routes) -> None:
        scenario = self.space.load(self.candidate(0).settings)
        times = []
        for step in replayed_steps(scenario):
            path = Path(scenario, self.zeros, step, routes)
            self.memory = np.maximum(self.memory, path.memory_at(fullest))
            if not self.may_fit():
                return
            time, memory = path.follow()
            self.memory = np.maximum(self.memory, memory)
            times.append(time)
        self.time = np.maximum(self.time, [median_low(steps) for steps in np.transpose(times).tolist()])


class Screened:
    """Every valid layout of some spaces. Leads are made only as they are asked for."""

    def __init__(self, spaces: list[Space]) -> None:
        self.considered = 0
        self.own: list[Lead] = []
        self._racks: list[Rack] = []
        for space in spaces:
            self._add(space)

    def everything(self) -> Iterator[Candidate]:
        yield from (lead.candidate(0) for lead in self.own)
        for rack in self._racks:
            space = rack.screen.space
            for row in range(len(rack.kits)):
                yield from (
                    Candidate(space, rack.kit(row), rack.chain, zero) for zero in space.zeros(rack.chain)
                )

    def fastest_first(self) -> Iterator[tuple[float, Lead]]:
        """Those that may fit, each with its least time."""
        keys, floors = [], []
        for rack in self._racks:
            memory = rack.memory(np.arange(len(rack.kits))).max(axis=2)
            fitting = rack.fitting(memory)
            rows = np.flatnonzero(fitting.any(axis=0))
            time = np.zeros_like(memory)
            if len(rows):
                time[:, rows] = rack.time(rows).max(axis=2)
            keys.append(np.where(fitting, time, np.inf).min(axis=0))
            floors.append((time, memory))
        return self._in_order(keys, floors)

    def smallest_first(self) -> Iterator[tuple[float, Lead]]:
        memories = [rack.memory(np.arange(len(rack.kits))).max(axis=2) for rack in self._racks]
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
            space = rack.screen.space
            zeros = space.zeros(rack.chain)
            yield (
                joined[index],
                Lead(space, rack.kit(row), rack.chain, zeros, time[:, row], memory[:, row], (rack, row)),
            )

    def _add(self, space: Space) -> None:
        screen, own, known = Screen(space), space.own(), False
        for chain, kits in space.valid():
            self.considered += len(kits) * len(space.zeros(chain))
            self._racks += screen.racks(chain, np.array(kits))
            if own:
                kit, plain, zero = space.identity(*own)
                if plain == chain and zero in space.zeros(chain) and kit in map(space.kits.__getitem__, kits):
                    known = True
        if own:
            self.considered += not known
            self.own.append(Lead(space, own[0], own[1], [own[2]], np.zeros(1), np.zeros(1)))
