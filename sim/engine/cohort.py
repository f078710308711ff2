"""A cohort's compute stream.

Undisturbed, it coasts through a task's pieces in one timeout. While a transfer from elsewhere shares its
links or its compute units, it steps through them one at a time.
"""

from array import array
from bisect import bisect_right
from collections.abc import Callable
from math import nan

import numpy as np
from simpy import Environment

from sim.engine.job import Job
from sim.engine.program import Floats, Pieces, Task, Transfer

# A row of a cohort's log. A coasted stretch has only the first three.
LOG_COLUMNS = ("first", "stop", "start", "work_end", "wire_end", "released", "worked")
Launch = Callable[[Transfer, float, Callable[[], None]], None]


class Cohort:
    def __init__(
        self, env: Environment, pieces: Pieces, launch: Launch, finish: Callable[[Task], None]
    ) -> None:
        self._env, self._launch, self._finish = env, launch, finish
        self._transfers = pieces.transfers
        self._work, self._wire, self._role = pieces.work.data, pieces.wire.data, pieces.role.data
        self._starts = pieces.starts(pieces.work_ends()).data
        self.log = array("d")
        self.visitors = 0
        self._drags = 0
        self._rate, self._clock, self._since = 1.0, 0.0, 0.0
        self._computing: Job | None = None
        self._coasting: Job | None = None
        self._free: Floats | None = None  # each rank's end of work on the work clock, unless they are level
        self._last_free = 0.0

    def work_clock(self, now: float) -> float:
        """The work that a rank could have done since the step began."""
        return self._clock + (now - self._since) * self._rate

    def drag(self, share: float, change: int) -> None:
        """A transfer that takes this share of the speed starts (+1) or ends (-1)."""
        now = self._env.now
        self._clock += (now - self._since) * self._rate
        self._since = now
        self._drags += change
        self._rate = self._rate * (1 - share) ** change if self._drags else 1.0
        if self._computing:
            self._computing.set_rate(self._rate)

    def run(self, task: Task) -> None:
        self._task, self._piece = task, task.first
        if task.loose:
            self._run_loose(task)
        else:
            self._free = None
            self._advance()

    def disturb(self) -> None:
        """A visitor arrives: find the piece that the coast has reached, and go on from inside it."""
        self.visitors += 1
        if not self._coasting:
            return
        self._coasting.cancel()
        self._coasting = None
        first, starts = self._piece, self._starts
        reached = starts[first] + self._env.now - self._began
        self._piece = piece = bisect_right(starts, reached, first + 1, self._task.stop) - 1
        self.log.extend((first, piece, self._began, nan, nan, nan, nan))
        self._step(reached - starts[piece])

    def _advance(self) -> None:
        first, stop = self._piece, self._task.stop
        if first == stop:
            self._finish(self._task)
        elif self.visitors:
            self._step(0.0)
        else:
            self._began = self._env.now
            self._coasting = Job(self._env, self._starts[stop] - self._starts[first], 1.0, self._coasted)

    def _coasted(self) -> None:
        self._coasting = None
        self.log.extend((self._piece, self._task.stop, self._began, nan, nan, nan, nan))
        self._finish(self._task)

    def _step(self, elapsed: float) -> None:
        piece = self._piece
        work, wire, transfer = self._work[piece], self._wire[piece], self._transfers[self._role[piece]]
        drag = transfer.drag if transfer else 0.0
        self._began = began = self._env.now - elapsed
        self._work_end, self._wire_end = began + min(work / (1 - drag), work + wire * drag), began + wire
        self._open = 0
        if transfer and wire > elapsed:
            self._open += 1
            self._launch(transfer, wire - elapsed, self._transferred)
        left = work - elapsed + min(elapsed, wire) * drag
        if left > 0 or not self._open:
            self._open += 1
            self._computing = Job(self._env, left, self._rate, self._computed)

    def _transferred(self) -> None:
        self._wire_end = self._env.now
        self._close()

    def _computed(self) -> None:
        self._computing, self._work_end = None, self._env.now
        self._close()

    def _close(self) -> None:
        self._open -= 1
        if not self._open:
            piece, began = self._piece, self._began
            self.log.extend(
                (piece, piece + 1, began, self._work_end, self._wire_end, began, self._work[piece])
            )
            self._piece += 1
            self._advance()

    def _run_loose(self, task: Task) -> None:
        clock, work = self.work_clock(task.start), float(self._work[task.first])
        free, by_rank = self._free, task.by_rank
        if free is None or task.released_work >= self._last_free:
            task.released = task.start
            self._free = None if by_rank is None else by_rank + clock
        else:
            np.maximum(free, task.released_work, out=free)
            if by_rank is None:
                free += work
            else:
                free += by_rank
                work = max(free.item(free.argmax()) - clock, 0.0)
        self._last_free, self._worked = clock + work, work
        self._computing = Job(self._env, work, self._rate, self._ran_loose)

    def _ran_loose(self) -> None:
        task, self._computing = self._task, None
        self.log.extend(
            (task.first, task.stop, task.start, self._env.now, task.start, task.released, self._worked)
        )
        self._finish(task)
