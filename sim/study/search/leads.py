"""Layouts that are still in the running, and the ever closer floors that can be put under each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from sim.analysis.memory import room
from sim.routing.replay import replayed_steps
from sim.spec.arrays import Floats
from sim.study.grid import Settings
from sim.study.search.memory_floor import memory_floor
from sim.study.search.path import Path
from sim.study.search.rack import Rack
from sim.study.search.replica import FirstReplicas
from sim.study.search.space import Chain, Kit, Space
from sim.study.search.time_floor import seconds_around, time_floor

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
        fitting: list[int] = np.flatnonzero(self.memory * ROUNDING <= room(self.space.base)).tolist()
        return fitting

    def tighten(self, replicas: FirstReplicas) -> bool:
        """Take the next, dearer look. False once there is none."""
        self._steps = self._steps or self._looks(replicas)
        return next(self._steps, False) is None

    def tighten_at(self, index: int, replicas: FirstReplicas) -> bool:
        """The last look, which is at one ZeRO stage. False if it has been taken."""
        if index in self._settled:
            return False
        self._settled.add(index)
        floor = replicas.step_time(self.space.load(self.candidate(index).settings))
        self.time[index] = max(self.time[index], floor)
        return True

    def _looks(self, replicas: FirstReplicas) -> Iterator[None]:
        if self.seat:
            rack, row = self.seat
            yield from self._look_at_positions(rack, row, replicas)
            fullest = int(memory_floor(rack, np.array([row]))[0, 0].argmax())
            self._raise_memory([path.memory_at(fullest) for path in self._paths(replicas)])
            yield
        seconds, memory = zip(*(path.follow() for path in self._paths(replicas)), strict=True)
        self._raise_time(seconds)
        self._raise_memory(memory)
        yield

    def _look_at_positions(self, rack: Rack, row: int, replicas: FirstReplicas) -> Iterator[None]:
        rows, drawn = np.array([row]), None
        floors = time_floor(rack, rows)[:, 0]
        if rack.meter.skewed:
            # Drawing loads is dear and tells little of woven pairs, so these get only the busiest position.
            choices = [floors[0].argmax()[None]]
            if self.chain.pp > 1 and not rack.woven:
                choices.append(np.arange(self.chain.pp))
            for drawn in choices:
                floors = time_floor(rack, rows, drawn)[:, 0]
                self.time = np.maximum(self.time, floors.max(axis=1))
                yield
        busiest = int(floors[0].argmax())
        around = seconds_around(rack, row, drawn)[:, busiest]
        self._raise_time([path.seconds_at(busiest) + around for path in self._paths(replicas)])
        yield

    def _paths(self, replicas: FirstReplicas) -> Iterator[Path]:
        """One for each step of a trace."""
        if self.seat:  # the screen has checked it
            scenario = self.space.variant(self.kit, self.chain, zero=self.zeros[0])
        else:
            scenario = self.space.load(self.candidate(0).settings)
        setting = replicas.setting(scenario, self.kit)
        return (Path(setting.at_step(step), self.zeros) for step in replayed_steps(scenario))

    def _raise_time(self, by_step: Sequence[Floats]) -> None:
        """A trace's time is that of its median step, and its memory that of the fullest."""
        self.time = np.maximum(self.time, np.sort(by_step, axis=0)[(len(by_step) - 1) // 2])

    def _raise_memory(self, by_step: Sequence[Floats]) -> None:
        self.memory = np.max([self.memory, *by_step], axis=0)
