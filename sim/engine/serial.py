"""A cohort's pieces, one after another.

Undisturbed, it coasts through them in one timeout. While it has visitors, it steps through them singly.
"""

from bisect import bisect_right
from math import nan

from simpy import Environment

from sim.engine.cohort import Cohort, Then, log_row
from sim.engine.job import Job
from sim.engine.program import Pieces, Task
from sim.engine.traffic import Launch


class Serial:
    def __init__(self, env: Environment, cohort: Cohort, pieces: Pieces, launch: Launch) -> None:
        self._cohort, self._launch, self._record = cohort, launch, cohort.log.frombytes
        self._transfers = pieces.transfers
        self._work, self._wire, self._role = pieces.work.data, pieces.wire.data, pieces.role.data
        self._starts = pieces.starts(pieces.work_ends()).data
        self._working, self._coasting = Job(env, self._worked), Job(env, self._coasted)

    def play(self, task: Task, now: float, then: Then) -> None:
        self._piece, self._stop, self._then = task.first, task.stop, then
        self._advance(now)

    def close(self) -> None:
        """Let the table of starts go at once: it is large, and the jobs hold this object in a cycle."""
        self._starts.release()

    def _advance(self, now: float) -> None:
        if self._piece == self._stop:
            self._then(now)
        elif self._cohort.visitors:
            self._step(now, 0.0)
        else:
            self._began, self._cohort.on_visit = now, self._stop_coasting
            self._coasting.start(now, self._starts[self._stop] - self._starts[self._piece])

    def _coasted(self, _: Job, now: float) -> None:
        self._cohort.on_visit = None
        self._record(log_row(self._piece, self._stop, self._began, nan, nan, nan, nan))
        self._then(now)

    def _stop_coasting(self, now: float) -> None:
        """Find the piece that the coast has reached, and go on from inside it."""
        self._coasting.timer = self._cohort.on_visit = None
        first, starts = self._piece, self._starts
        reached = starts[first] + max(now - self._began, 0.0)
        self._piece = piece = bisect_right(starts, reached, first + 1, self._stop) - 1
        if piece > first:
            self._record(log_row(first, piece, self._began, nan, nan, nan, nan))
        self._step(now, reached - starts[piece])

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
            self._cohort.start_work(self._working, now, left)

    def _transferred(self, now: float) -> None:
        self._wire_end, self._sending = now, False
        if not self._working.timer:
            self._end_piece(now)

    def _worked(self, _: Job, now: float) -> None:
        self._work_end = now
        if not self._sending:
            self._end_piece(now)

    def _end_piece(self, now: float) -> None:
        piece, began = self._piece, self._began
        self._record(
            log_row(piece, piece + 1, began, self._work_end, self._wire_end, began, self._work[piece])
        )
        self._piece += 1
        self._advance(now)
