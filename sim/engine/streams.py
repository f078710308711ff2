"""A woven task's two streams: work on one, and exchanges in a queue beside it. This keeps no timer."""

from collections import deque
from collections.abc import Callable
from functools import cache
from math import inf

import numpy as np

from sim.engine.cohort import Cohort, Then, exchange_row, log_row
from sim.engine.program import Pieces, Task, Transfer, Weave
from sim.engine.sharing import Claim, max_min
from sim.spec.arrays import Floats

ROUNDING = 1 + 1e-15  # a timer may ring this much before the event that it was set for
Release = tuple[float, float]  # when a piece's inputs were all there: in time, and on the work clock
AT_ONCE: Release = (0.0, 0.0)
# Given the weave, its cue, the task's last, the time and the horizon: the cue and time to go on from.
AtRest = Callable[[Weave, int, int, float, float], tuple[int, float]]


class Lane:
    """One transfer at a time. Its `end` is infinite if there is none, or if the engine flies it."""

    __slots__ = ("end", "landed", "rate", "start", "transfer")
    transfer: Transfer

    def __init__(self, landed: Then) -> None:
        self.start, self.end, self.rate, self.landed = 0.0, inf, 1.0, landed

    def set_rate(self, now: float, rate: float) -> None:
        self.end, self.rate = now + (self.end - now) * self.rate / rate, rate


class Streams:
    def __init__(self, cohort: Cohort, pieces: Pieces, at_rest: AtRest) -> None:
        self._at_rest, self._horizon = at_rest, 0.0  # the horizon is set while it catches up
        self._cohort, self._work, self._wire = cohort, pieces.work.data, pieces.wire.data
        self._log, self._log_exchange = cohort.log.frombytes, cohort.exchanges.frombytes
        self.due = inf  # on the work clock: the end of the work that runs
        self._free: Floats | None = None  # the same for each rank's last piece, unless they are level
        self._last_free = self._worked = 0.0
        self.exchange, self.inline = Lane(self._exchange_landed), Lane(self._inline_landed)
        self._rates_together = cache(_rates_together)
        self._sending = False  # whether the present piece's own transfer is in flight
        self._queue: deque[tuple[int, Transfer]] = deque()  # of exchanges; its head is in flight
        self._landed: dict[int, Release | None] = {}  # None from when an exchange is queued
        self._awaited = -1

    def begin(self, task: Task, now: float) -> None:
        assert task.weave
        self._weave, self._cues = task.weave, task.weave.cues
        self._version, self._cue = divmod(task.first - task.weave.first, len(self._cues))
        self._base = task.first - self._cue
        self._stop, self._release = task.stop - self._base, task.release
        self._begin_next(now)

    @property
    def finished(self) -> bool:
        return self._cue == self._stop

    def level(self) -> None:
        """The ranks have met, so none is ahead."""
        self._free = None

    def earliest_end(self, now: float) -> float:
        """Of the task; and no earlier than the next event."""
        least, cohort = self._weave.least_left, self._cohort
        left = least[self._cue + (self._awaited < 0)] - least[self._stop]
        if self.due < inf:
            left += self.due - cohort.work_clock(now)
        return max(now + left, min(cohort.time_at(self.due), self.exchange.end, self.inline.end))

    def catch_up(self, now: float) -> None:
        """Play the events up to now, in order."""
        time_at, exchange, inline = self._cohort.time_at, self.exchange, self.inline
        self._horizon = horizon = now * ROUNDING
        while True:
            work_end, lane = time_at(self.due), exchange if exchange.end <= inline.end else inline
            if (landing := lane.end) < work_end and landing <= horizon:
                self.let_go(lane, landing)
                lane.landed(landing)
            elif work_end <= horizon:
                self.end_work(work_end)
            else:
                break
        self._horizon = 0.0

    def let_go(self, lane: Lane, now: float) -> None:
        """Its transfer no longer slows the work or the other lane: it has landed, or the engine takes it."""
        lane.end = inf
        self._cohort.drag(now, 1 / (1 - lane.transfer.drag), -1)
        other = self.inline if lane is self.exchange else self.exchange
        if other.end < inf:
            other.set_rate(now, 1.0)

    def end_work(self, now: float) -> None:
        self.due, self._work_end = inf, now
        if not self._sending:
            self._end_piece(now)

    def _begin_next(self, now: float) -> None:
        while (cue := self._cue) < self._stop:
            mode, needs, transfer, by_rank = self._cues[cue]
            piece = self._base + cue
            if mode == "exchange":
                assert transfer
                self._cue += 1
                self._queue.append((piece, transfer))
                self._landed[piece] = None
                if len(self._queue) == 1:
                    self._take_off(self.exchange, piece, transfer, now)
                continue
            release = self._release
            if needs is not None:
                if (landed := self._landed.pop(self._base + needs, AT_ONCE)) is None:
                    self._awaited = self._base + needs
                    return
                release = landed if landed > release else release
            self._release, self._began = AT_ONCE, now
            self._released = self._work_end = self._wire_end = now
            work: float = self._work[piece]
            self._worked = work
            if mode == "level":
                self._free = None
            elif by_rank is not None or self._free is not None:
                work = self._slowest_work_left(now, by_rank, release)
            if transfer and self._wire[piece]:
                self._sending = True
                self._take_off(self.inline, piece, transfer, now)
            if work or not self._sending:
                self.due = self._last_free = self._cohort.work_clock(now) + work
            return

    def _slowest_work_left(self, now: float, by_rank: Floats | None, release: Release) -> float:
        """Ranks that finished the last piece early have begun this one already."""
        clock, free, (released, released_work) = self._cohort.work_clock(now), self._free, release
        work = None if by_rank is None else by_rank[self._version % len(by_rank)]
        if free is None or released_work >= self._last_free:
            self._free = None if work is None else work + clock
            return self._worked
        self._released = released
        if released_work:
            np.maximum(free, released_work, out=free)
        if work is None:
            free += self._worked
        else:
            free += work
            self._worked = max(free.item(free.argmax()) - clock, 0.0)
        return self._worked

    def _end_piece(self, now: float) -> None:
        piece, work_end, wire_end = self._base + self._cue, self._work_end, self._wire_end
        self._log(log_row(piece, piece + 1, self._began, work_end, wire_end, self._released, self._worked))
        self._cue += 1
        if self._horizon and self._weave.is_even and not self._queue and self._free is None:
            self._cue, now = self._at_rest(self._weave, self._cue, self._stop, now, self._horizon)
        self._begin_next(now)

    def _take_off(self, lane: Lane, piece: int, transfer: Transfer, now: float) -> None:
        lane.transfer, lane.start, lane.end, lane.rate = transfer, now, now + self._wire[piece], 1.0
        self._cohort.drag(now, 1 - transfer.drag, +1)
        exchange, inline = self.exchange, self.inline
        if inline.end < inf and exchange.end < inf:
            exchange_rate, inline_rate = self._rates_together(exchange.transfer, inline.transfer)
            exchange.set_rate(now, exchange_rate)
            inline.set_rate(now, inline_rate)

    def _inline_landed(self, now: float) -> None:
        self._sending, self._wire_end = False, now
        if self.due == inf:
            self._end_piece(now)

    def _exchange_landed(self, now: float) -> None:
        piece, _ = self._queue.popleft()
        self._log_exchange(exchange_row(self.exchange.start, now))
        self._landed[piece] = now, self._cohort.work_clock(now)
        if self._queue:
            self._take_off(self.exchange, *self._queue[0], now)
        if piece == self._awaited:
            self._awaited = -1
            self._begin_next(now)


def _rates_together(*transfers: Transfer) -> list[float]:
    return [grant.rate for grant in max_min([Claim(each.links, each.weight) for each in transfers])]
