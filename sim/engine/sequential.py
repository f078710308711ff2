"""A rank group's ops, one after another."""

from bisect import bisect_right
from math import nan

from simpy import Environment

from sim.engine.group_state import GroupState, Then, log_row
from sim.engine.job import Job
from sim.engine.tasks import OpTable, Task
from sim.engine.traffic import Launch


class SequentialRunner:
    """Runs a task in one timeout if it can fast-forward, and op by op while transfers are concurrent."""

    def __init__(self, env: Environment, group: GroupState, table: OpTable, launch: Launch) -> None:
        self._group, self._launch, self._record = group, launch, group.log.frombytes
        self._transfers, self._op = table.transfers, table.op.data
        self._work, self._transfer_time = table.work.data, table.transfer_time.data
        self._starts = table.undisturbed()[1].data
        self._working, self._fast_forward = Job(env, self._worked), Job(env, self._arrived)

    def run(self, task: Task, now: float, then: Then) -> None:
        """Start the task, and call `then` at its end."""
        self._row, self._stop, self._then = task.first, task.stop, then
        self._advance(now)

    def close(self) -> None:
        """Let the table of starts go at once: it is large, and the jobs hold this object in a cycle."""
        self._starts.release()

    def _advance(self, now: float) -> None:
        if self._row == self._stop:
            self._then(now)
        elif self._group.concurrent:
            self._step(now, 0.0)
        else:
            self._began, self._group.interrupt = now, self._interrupt
            self._fast_forward.start(now, self._starts[self._stop] - self._starts[self._row])

    def _arrived(self, _: Job, now: float) -> None:
        self._group.interrupt = None
        self._record(log_row(self._row, self._stop, self._began, nan, nan, nan, nan))
        self._then(now)

    def _interrupt(self, now: float) -> None:
        """Find the op that the fast-forward has reached, and go on from inside it."""
        self._fast_forward.timer = self._group.interrupt = None
        first, starts = self._row, self._starts
        reached = starts[first] + max(now - self._began, 0.0)
        self._row = row = bisect_right(starts, reached, first + 1, self._stop) - 1
        if row > first:
            self._record(log_row(first, row, self._began, nan, nan, nan, nan))
        self._step(now, reached - starts[row])

    def _step(self, now: float, elapsed: float) -> None:
        row = self._row
        work, alone, transfer = self._work[row], self._transfer_time[row], self._transfers[self._op[row]]
        contention = transfer.contention if transfer else 0.0
        self._began = began = now - elapsed
        self._transfer_end = began + alone
        self._sending = transfer is not None and alone > elapsed
        if transfer and self._sending:
            self._launch(now, transfer, alone - elapsed, self._transferred)
        left = work - elapsed + min(elapsed, alone) * contention
        if left > 0 or not self._sending:
            self._group.start_work(self._working, now, left)
        else:  # the work ended beside the transfer
            self._work_end = began + work / (1 - contention)

    def _transferred(self, now: float) -> None:
        self._transfer_end, self._sending = now, False
        if not self._working.timer:
            self._end_op(now)

    def _worked(self, _: Job, now: float) -> None:
        self._work_end = now
        if not self._sending:
            self._end_op(now)

    def _end_op(self, now: float) -> None:
        row, began = self._row, self._began
        self._record(log_row(row, row + 1, began, self._work_end, self._transfer_end, began, self._work[row]))
        self._row += 1
        self._advance(now)
