"""A rank group while the engine runs: its compute speed, and the log of what it did."""

from array import array
from collections.abc import Callable
from struct import Struct

import numpy as np

from sim.engine.job import Job
from sim.spec.arrays import Floats

# A row of the compute stream's log. A fast-forwarded stretch has only the first three.
LOG_COLUMNS = ("first", "stop", "start", "work_end", "transfer_end", "released", "worked")
log_row = Struct(f"{len(LOG_COLUMNS)}d").pack
async_row = Struct("2d").pack  # start and end
Then = Callable[[float], None]  # called with the time


class GroupState:
    """The state of one rank group. Its work clock reads the work that a rank could have done so far."""

    def __init__(self) -> None:
        self.log, self.async_log = array("d"), array("d")
        self.concurrent = 0  # transfers in flight that may slow its work or meet its own transfers
        self.interrupt: Then | None = None  # set while it fast-forwards
        self._rate, self._reading, self._since, self._contenders = 1.0, 0.0, 0.0, 0
        self._working: Job | None = None

    def tables(self) -> tuple[Floats, Floats]:
        """The two logs as [row, column], once nothing more is added to them."""
        log, async_log = np.frombuffer(self.log), np.frombuffer(self.async_log)
        return log.reshape(-1, len(LOG_COLUMNS)), async_log.reshape(-1, 2)

    def work_clock(self, now: float) -> float:
        """The seconds of work at full speed that a rank could have done by now."""
        return self._reading + (now - self._since) * self._rate

    def time_at(self, reading: float) -> float:
        """When the work clock will read this, at the present speed."""
        return self._since + (reading - self._reading) / self._rate

    def start_work(self, job: Job, now: float, work: float) -> None:
        """Run a job of this much work, which follows every change of speed."""
        self._working = job
        job.start(now, work, self._rate)

    def contend(self, now: float, factor: float, change: int) -> None:
        """A transfer starts (+1) or ends (-1), and the compute speed changes by this factor."""
        self._reading += (now - self._since) * self._rate
        self._since = now
        self._contenders += change
        self._rate = rate = self._rate * factor if self._contenders else 1.0
        if self._working and self._working.timer:
            self._working.set_rate(now, rate)
