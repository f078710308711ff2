"""Ranks that compute together: their speed, and the log of what they did."""

from array import array
from collections.abc import Callable
from struct import Struct

import numpy as np

from sim.engine.job import Job
from sim.spec.arrays import Floats

# A row of the log of the compute stream. A coasted stretch has only the first three.
LOG_COLUMNS = ("first", "stop", "start", "work_end", "wire_end", "released", "worked")
EXCHANGE_COLUMNS = ("start", "end")
log_row = Struct(f"{len(LOG_COLUMNS)}d").pack
exchange_row = Struct(f"{len(EXCHANGE_COLUMNS)}d").pack
Then = Callable[[float], None]  # called with the time


class Cohort:
    """Its work clock reads the work that a rank could have done since the step began."""

    def __init__(self) -> None:
        self.log, self.exchanges = array("d"), array("d")
        self.visitors = 0  # transfers in flight that may slow its work or meet its own transfers
        self.on_visit: Then | None = None  # set while it coasts
        self._rate, self._reading, self._since, self._drags = 1.0, 0.0, 0.0, 0
        self._working: Job | None = None

    def tables(self) -> tuple[Floats, Floats]:
        """The two logs as [row, column], once nothing more is added to them."""
        log, exchanges = np.frombuffer(self.log), np.frombuffer(self.exchanges)
        return log.reshape(-1, len(LOG_COLUMNS)), exchanges.reshape(-1, len(EXCHANGE_COLUMNS))

    def work_clock(self, now: float) -> float:
        return self._reading + (now - self._since) * self._rate

    def time_at(self, reading: float) -> float:
        """When the work clock will read this, at the present speed."""
        return self._since + (reading - self._reading) / self._rate

    def start_work(self, job: Job, now: float, work: float) -> None:
        """The job follows every change of speed."""
        self._working = job
        job.start(now, work, self._rate)

    def drag(self, now: float, factor: float, change: int) -> None:
        """A transfer starts (+1) or ends (-1), and the speed changes by this factor."""
        self._reading += (now - self._since) * self._rate
        self._since = now
        self._drags += change
        self._rate = rate = self._rate * factor if self._drags else 1.0
        if self._working and self._working.timer:
            self._working.set_rate(now, rate)
