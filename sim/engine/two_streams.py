"""The timing of an overlapped forward and backward: work on one stream, and async transfers on another."""

from collections import deque
from functools import cache
from math import inf

import numpy as np

from sim.engine.group_state import GroupState, Then, async_row, log_row
from sim.engine.sharing import Claim, max_min
from sim.engine.tasks import OpTable, Task, Transfer
from sim.spec.arrays import Floats

ROUNDING = 1 + 1e-15  # a timer may fire this much before the event that it was set for
Release = tuple[float, float]  # when an op's inputs were all there: in time, and on the work clock
AT_ONCE: Release = (0.0, 0.0)


class InFlight:
    """A stream's present transfer. Its `end` is infinite if there is none, or if it is a job of SimPy's."""

    __slots__ = ("done", "end", "rate", "start", "transfer")
    transfer: Transfer

    def __init__(self, done: Then) -> None:
        self.start, self.end, self.rate, self.done = 0.0, inf, 1.0, done

    def set_rate(self, now: float, rate: float) -> None:
        """Go on at this share of its speed alone."""
        self.end, self.rate = now + (self.end - now) * self.rate / rate, rate


class TwoStreams:
    """One rank group's two streams. It keeps no timer: its owner tells it the time."""

    def __init__(self, group: GroupState, table: OpTable) -> None:
        self._group, self._work, self._transfer_time = group, table.work.data, table.transfer_time.data
        self._log, self._log_async = group.log.frombytes, group.async_log.frombytes
        self.due = inf  # on the work clock: the end of the work that runs
        self._free: Floats | None = None  # the same for each rank's last op, unless they ended together
        self._last_free = self._worked = self.ended = 0.0
        self.background, self.inline = InFlight(self._background_done), InFlight(self._inline_done)
        self._rates_together = cache(_rates_together)
        self._sending = False  # whether the present op's own transfer is in flight
        self._queue: deque[tuple[int, Transfer]] = deque()  # of async ops; its head is in flight
        self._done: dict[int, Release | None] = {}  # by row; None from when an async op is queued
        self._awaited = -1

    def begin(self, task: Task, now: float) -> None:
        """Start an overlapped task."""
        assert task.overlap
        self._least_left, self._ops = task.overlap.least_left, task.overlap.ops
        self._use, self._op = divmod(task.first - task.overlap.first, len(self._ops))
        self._base = task.first - self._op
        self._stop, self._release = task.stop - self._base, task.release
        self._begin_next(now)

    @property
    def finished(self) -> bool:
        """Whether the task's last op has ended, which it did at `ended`."""
        return self._op == self._stop

    def barrier(self) -> None:
        """The ranks have met, so none is ahead."""
        self._free = None

    def earliest_end(self, now: float) -> float:
        """The earliest that the task can end, and no earlier than the next event."""
        left = self._least_left[self._op + (self._awaited < 0)] - self._least_left[self._stop]
        if self.due < inf:
            left += self.due - self._group.work_clock(now)
        return max(now + left, min(self._group.time_at(self.due), self.background.end, self.inline.end))

    def catch_up(self, now: float) -> None:
        """Handle the events up to now, in order."""
        time_at, background, inline, horizon = (
            self._group.time_at,
            self.background,
            self.inline,
            now * ROUNDING,
        )
        while True:
            work_end, first = time_at(self.due), background if background.end <= inline.end else inline
            if (end := first.end) < work_end and end <= horizon:
                self.let_go(first, end)
                first.done(end)
            elif work_end <= horizon:
                self.end_work(work_end)
            else:
                break

    def let_go(self, flight: InFlight, now: float) -> None:
        """The transfer no longer slows the work or the other transfer: it has ended, or SimPy takes it."""
        flight.end = inf
        self._group.contend(now, 1 / (1 - flight.transfer.contention), -1)
        other = self.inline if flight is self.background else self.background
        if other.end < inf:
            other.set_rate(now, 1.0)

    def end_work(self, now: float) -> None:
        """The present op's kernels have ended on its slowest rank."""
        self.due, self._work_end = inf, now
        if not self._sending:
            self._end_op(now)

    def _begin_next(self, now: float) -> None:
        while (op := self._op) < self._stop:
            mode, needs, transfer, by_rank = self._ops[op]
            row = self._base + op
            if mode == "async":
                assert transfer
                self._op += 1
                self._queue.append((row, transfer))
                self._done[row] = None
                if len(self._queue) == 1:
                    self._launch(self.background, row, transfer, now)
                continue
            release = self._release
            if needs is not None:
                if (done := self._done.pop(self._base + needs, AT_ONCE)) is None:
                    self._awaited = self._base + needs
                    return
                release = done if done > release else release
            self._release, self._began = AT_ONCE, now
            self._released = self._work_end = self._transfer_end = now
            work: float = self._work[row]
            self._worked = work
            if mode == "barrier":
                self._free = None
            elif by_rank is not None or self._free is not None:
                work = self._slowest_work_left(now, by_rank, release)
            if transfer and self._transfer_time[row]:
                self._sending = True
                self._launch(self.inline, row, transfer, now)
            if work or not self._sending:
                self.due = self._last_free = self._group.work_clock(now) + work
            return
        self.ended = now

    def _slowest_work_left(self, now: float, by_rank: Floats | None, release: Release) -> float:
        """Ranks that finished the last op early have begun this one already."""
        clock, free, (released, released_work) = self._group.work_clock(now), self._free, release
        work = None if by_rank is None else by_rank[self._use % len(by_rank)]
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

    def _end_op(self, now: float) -> None:
        row, work_end, transfer_end = self._base + self._op, self._work_end, self._transfer_end
        self._log(log_row(row, row + 1, self._began, work_end, transfer_end, self._released, self._worked))
        self._op += 1
        self._begin_next(now)

    def _launch(self, flight: InFlight, row: int, transfer: Transfer, now: float) -> None:
        flight.transfer, flight.start, flight.rate = transfer, now, 1.0
        flight.end = now + self._transfer_time[row]
        self._group.contend(now, 1 - transfer.contention, +1)
        background, inline = self.background, self.inline
        if inline.end < inf and background.end < inf:
            background_rate, inline_rate = self._rates_together(background.transfer, inline.transfer)
            background.set_rate(now, background_rate)
            inline.set_rate(now, inline_rate)

    def _inline_done(self, now: float) -> None:
        self._sending, self._transfer_end = False, now
        if self.due == inf:
            self._end_op(now)

    def _background_done(self, now: float) -> None:
        row, _ = self._queue.popleft()
        self._log_async(async_row(self.background.start, now))
        self._done[row] = now, self._group.work_clock(now)
        if self._queue:
            self._launch(self.background, *self._queue[0], now)
        if row == self._awaited:
            self._awaited = -1
            self._begin_next(now)


def _rates_together(*transfers: Transfer) -> list[float]:
    return [grant.rate for grant in max_min([Claim(each.links, each.weight) for each in transfers])]
