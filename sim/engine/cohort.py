"""A cohort's compute stream.

Undisturbed, it coasts through a task's pieces in one timeout. While a transfer from elsewhere shares its
links or its compute units, it steps through them one at a time.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable
from math import nan
from struct import Struct

import numpy as np
from simpy import Environment

from sim.engine.job import Job
from sim.engine.program import Floats, Pieces, Task, Transfer

# A row of a cohort's log. A coasted stretch has only the first three.
LOG_COLUMNS = ("first", "stop", "start", "work_end", "wire_end", "released", "worked")
_row = Struct(f"{len(LOG_COLUMNS)}d").pack
Launch = Callable[[float, Transfer, float, Callable[[float], None]], None]


class Cohort:
    def __init__(
        self, env: Environment, pieces: Pieces, launch: Launch, finish: Callable[[Task, float], None]
    ) -> None:
        self._launch, self._finish = launch, finish
        self._transfers = pieces.transfers
        self._work, self._wire, self._role = pieces.work.data, pieces.wire.data, pieces.role.data
        self._starts = pieces.starts(pieces.work_ends()).data
        self.log = array("d")
        self._record = self.log.frombytes
        self.visitors = 0
        self._drags = 0
        self._rate, self._clock, self._since = 1.0, 0.0, 0.0
        self._computing, self.coasting = Job(env, self._computed), Job(env, self._coasted)
        self._free: Floats | None = None  # each rank's end of work on the work clock, unless they are level
        self._last_free = 0.0

    def work_clock(self, now: float) -> float:
        """The work that a rank could have done since the step began."""
        return self._clock + (now - self._since) * self._rate

    def drag(self, now: float, factor: float, change: int) -> None:
        """A transfer starts (+1) or ends (-1), and the speed changes by this factor."""
        self._clock += (now - self._since) * self._rate
        self._since = now
        self._drags += change
        self._rate = rate = self._rate * factor if self._drags else 1.0
        if self._computing.timer:
            self._computing.set_rate(now, rate)

    def run(self, task: Task, now: float) -> None:
        self._task = task
        if not task.loose:
            self._free, self._piece = None, task.first
            self._advance(now)
            return
        work: float = self._work[task.first]
        if self._free is None and task.by_rank is None:
            task.released = now
        else:
            work = self._slowest_work_left(task, work, now)
        self._worked = work
        self._computing.start(now, work, self._rate)

    def stop_coasting(self, now: float) -> None:
        """Find the piece that the coast has reached, and go on from inside it."""
        self.coasting.timer = None
        first, starts = self._piece, self._starts
        reached = starts[first] + max(now - self._began, 0.0)
        self._piece = piece = bisect_right(starts, reached, first + 1, self._task.stop) - 1
        if piece > first:
            self._record(_row(first, piece, self._began, nan, nan, nan, nan))
        self._step(now, reached - starts[piece])

    def _advance(self, now: float) -> None:
        first, stop = self._piece, self._task.stop
        if first == stop:
            self._finish(self._task, now)
        elif self.visitors:
            self._step(now, 0.0)
        else:
            self._began = now
            self.coasting.start(now, self._starts[stop] - self._starts[first])

    def _coasted(self, _: Job, now: float) -> None:
        self._record(_row(self._piece, self._task.stop, self._began, nan, nan, nan, nan))
        self._finish(self._task, now)

    def _step(self, now: float, elapsed: float) -> None:
        piece = self._piece
        work, wire, transfer = self._work[piece], self._wire[piece], self._transfers[self._role[piece]]
        drag = transfer.drag if transfer else 0.0
        self._began = began = now - elapsed
        self._work_end, self._wire_end = began + min(work / (1 - drag), work + wire * drag), began + wire
        self._sending = transfer is not None and wire > elapsed
        if transfer and self._sending:
            self._launch(now, transfer, wire - elapsed, self._transferred)
        left = work - elapsed + min(elapsed, wire) * drag
        if left > 0 or not self._sending:
            self._computing.start(now, left, self._rate)

    def _transferred(self, now: float) -> None:
        self._wire_end, self._sending = now, False
        if not self._computing.timer:
            self._close(now)

    def _computed(self, _: Job, now: float) -> None:
        task = self._task
        if task.loose:
            self._record(
                _row(task.first, task.stop, task.start, now, task.start, task.released, self._worked)
            )
            self._finish(task, now)
            return
        self._work_end = now
        if not self._sending:
            self._close(now)

    def _close(self, now: float) -> None:
        piece, began = self._piece, self._began
        self._record(_row(piece, piece + 1, began, self._work_end, self._wire_end, began, self._work[piece]))
        self._piece += 1
        self._advance(now)

    def _slowest_work_left(self, task: Task, work: float, now: float) -> float:
        """Ranks that finished the last task early have begun this one already."""
        clock, free, by_rank = self.work_clock(now), self._free, task.by_rank
        if free is None or task.released_work >= self._last_free:
            task.released = now
            self._free = None if by_rank is None else by_rank + clock
        else:
            if task.released_work:
                np.maximum(free, task.released_work, out=free)
            if by_rank is None:
                free += work
            else:
                free += by_rank
                work = max(free.item(free.argmax()) - clock, 0.0)
        self._last_free = clock + work
        return work
