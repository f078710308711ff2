"""A cohort's pieces on two streams: work on one, and exchanges in a queue beside it.

Undisturbed, it coasts: it sleeps until the task can end at the earliest, then catches up on its own events
with no timeout for any. While it has visitors, each piece and exchange is a job of the engine.
"""

from collections import deque
from math import inf

import numpy as np
from simpy import Environment

from sim.engine.cohort import Cohort, Then, exchange_row, log_row
from sim.engine.job import Job
from sim.engine.program import Floats, Pieces, Task, Transfer
from sim.engine.serial import Serial
from sim.engine.traffic import Launch

ROUNDING = 1 + 1e-15  # a timer may ring this much before the event that it was set for
Release = tuple[float, float]  # when a piece's inputs were all there: in time, and on the work clock
AT_ONCE: Release = (0.0, 0.0)


class Weaver:
    def __init__(
        self, env: Environment, cohort: Cohort, pieces: Pieces, serial: Serial, send: Launch
    ) -> None:
        self._cohort, self._serial, self._send = cohort, serial, send
        self._work, self._wire = pieces.work.data, pieces.wire.data
        self._record, self._record_exchange = cohort.log.frombytes, cohort.exchanges.frombytes
        self._working, self._coasting = Job(env, self._worked), Job(env, self._woken)
        self._then: Then | None = None  # None between tasks
        self._due = inf  # on the work clock: the end of the loose piece that runs
        self._free: Floats | None = None  # the same for each rank's last piece, unless they are level
        self._last_free = 0.0
        self._queue: deque[tuple[int, Transfer]] = deque()  # its head is in flight
        self._landing = inf  # of the head, unless the engine flies it
        self._landed: dict[int, Release] = {}
        self._awaited = -1

    def play(self, task: Task, now: float, then: Then) -> None:
        assert task.weave
        self._weave, self._cues, self._then = task.weave, task.weave.cues, then
        self._version, self._cue = divmod(task.first - task.weave.first, len(self._cues))
        self._base = task.first - self._cue
        self._stop, self._release = task.stop - self._base, task.release
        self._begin_next(now)
        self._go_on(now)

    def level(self) -> None:
        """The ranks have met, so none is ahead."""
        self._free = None

    def work_clock(self, now: float) -> float:
        if self._coasting.timer:
            self._catch_up(now)
        return self._cohort.work_clock(now)

    def _catch_up(self, now: float) -> None:
        """Play, in order, the events that a coast has slept through."""
        time_at, horizon = self._cohort.time_at, now * ROUNDING
        while True:
            work_end, landing = time_at(self._due), self._landing
            if landing < work_end and landing <= horizon:
                self._take_drag_off(landing)
                self._land(landing)
            elif work_end <= horizon:
                self._end_loose(work_end)
            else:
                return

    # What happens on the two streams, whoever keeps the time.

    def _begin_next(self, now: float) -> None:
        while (cue := self._cue) < self._stop:
            mode, needs, exchange, by_rank = self._cues[cue]
            if exchange:
                self._cue += 1
                self._queue.append((self._base + cue, exchange))
                if len(self._queue) == 1:
                    self._take_off(now)
                continue
            release = self._release
            if needs is not None:
                if (landed := self._landed.pop(self._base + needs, None)) is None:
                    self._awaited = self._base + needs
                    return
                release = landed if landed > release else release
            self._release = AT_ONCE
            if mode == "level":
                self._free = None
                self._serial.play(self._base + cue, self._base + cue + 1, now, self._end_level)
            else:
                by_rank = None if by_rank is None else by_rank[self._version % len(by_rank)]
                self._begin_loose(now, self._work[self._base + cue], by_rank, release)
            return

    def _begin_loose(self, now: float, work: float, by_rank: Floats | None, release: Release) -> None:
        """Ranks that finished the last piece early have begun this one already."""
        clock, free = self._cohort.work_clock(now), self._free
        self._released, released_work = release
        if free is None or released_work >= self._last_free:
            self._released = now
            self._free = None if by_rank is None else by_rank + clock
        else:
            if released_work:
                np.maximum(free, released_work, out=free)
            if by_rank is None:
                free += work
            else:
                free += by_rank
                work = max(free.item(free.argmax()) - clock, 0.0)
        self._began, self._slowest_work = now, work
        self._due = self._last_free = clock + work

    def _end_loose(self, now: float) -> None:
        piece, began = self._base + self._cue, self._began
        self._record(log_row(piece, piece + 1, began, now, began, self._released, self._slowest_work))
        self._due = inf
        self._cue += 1
        self._begin_next(now)

    def _take_off(self, now: float) -> None:
        piece, exchange = self._queue[0]
        self._took_off, self._landing = now, now + self._wire[piece]
        self._cohort.drag(now, 1 - exchange.drag, +1)

    def _take_drag_off(self, now: float) -> None:
        self._landing = inf
        self._cohort.drag(now, 1 / (1 - self._queue[0][1].drag), -1)

    def _land(self, now: float) -> None:
        piece, _ = self._queue.popleft()
        self._record_exchange(exchange_row(piece, self._took_off, now))
        self._landed[piece] = now, self._cohort.work_clock(now)
        if self._queue:
            self._take_off(now)
        if piece == self._awaited:
            self._awaited = -1
            self._begin_next(now)

    # Who keeps the time: a coast, or the engine.

    def _go_on(self, now: float) -> None:
        if self._then and self._cue == self._stop:
            then, self._then, self._coasting.timer = self._then, None, None
            self._hand_over(now)
            then(now)
        elif self._then and self._weave.is_loose and not self._cohort.visitors:
            self._coast(now)
        else:
            self._hand_over(now)

    def _coast(self, now: float) -> None:
        cohort, least_left = self._cohort, self._weave.least_left
        work_end = cohort.time_at(self._due)
        next_event = min(work_end, self._landing)
        if work_end == inf:
            work = least_left[self._cue]
        else:
            work = self._due - cohort.work_clock(now) + least_left[self._cue + 1]
        self._working.timer, cohort.on_visit = None, self._stop_coasting
        self._coasting.start(now, max(next_event - now, work - least_left[self._stop]))

    def _stop_coasting(self, now: float) -> None:
        self._coasting.timer = self._cohort.on_visit = None
        self._catch_up(now)
        self._hand_over(now)
        if self._cue == self._stop:  # the task ends in an event of its own, once the visitor has set off
            self._coasting.start(now, 0.0)

    def _hand_over(self, now: float) -> None:
        """Make jobs of the exchange and the work that are under way."""
        if (landing := self._landing) < inf:
            self._take_drag_off(now)
            self._cohort.visitors += 1  # even one that disturbs nothing: a coast cannot know when it lands
            self._send(now, self._queue[0][1], landing - now, self._landed_by_engine)
        if self._due < inf and not self._working.timer:
            self._cohort.start_work(self._working, now, self._due - self._cohort.work_clock(now))

    def _woken(self, _: Job, now: float) -> None:
        self._cohort.on_visit = None
        self._catch_up(now)
        self._go_on(now)

    def _worked(self, _: Job, now: float) -> None:
        self._end_loose(now)
        self._go_on(now)

    def _end_level(self, now: float) -> None:
        self._cue += 1
        self._begin_next(now)
        self._go_on(now)

    def _landed_by_engine(self, now: float) -> None:
        self._cohort.visitors -= 1
        self._land(now)
        self._go_on(now)
