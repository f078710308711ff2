"""The time that one expert takes, as a function of its rows."""

import numpy as np
from numpy.typing import NDArray

from sim.hardware.pace import paced_device
from sim.hardware.roofline import kernel_time
from sim.spec.arrays import Floats, Ints
from sim.spec.scenario import Scenario
from sim.workload.kernel import Kernel

LARGEST_TABLE = 2**19
EVERY_ROW_BELOW = 4096


class Rows:
    """Row counts. An expected count of 128.25 is 128 three times in four, and 129 once."""

    def __init__(self, rows: NDArray[np.floating]) -> None:
        self.whole: Ints = (rows + 1e-6).astype(np.int64)
        rest = rows - self.whole
        self.fraction = rest if rest.max() > 1e-6 else None
        self.least, self.most = int(self.whole.min()), int(self.whole.max()) + 1


class ExpertCost:
    def __init__(self, kernels: tuple[Kernel, ...], scenario: Scenario) -> None:
        self._kernels, self._scenario = kernels, scenario
        self._first, self._table = 0, np.empty(0)

    def __call__(self, rows: Rows) -> Floats:
        seconds = self._look_up(rows.whole, rows)
        if rows.fraction is not None:
            seconds += rows.fraction * (self._look_up(rows.whole + 1, rows) - seconds)
        return seconds

    def _look_up(self, whole: Ints, rows: Rows) -> Floats:
        least, most = rows.least, rows.most
        if least < self._first or most >= self._first + len(self._table):
            if len(self._table):
                least, most = min(least, self._first), max(most, self._first + len(self._table))
            margin = (most - least) // 4
            if most - least > LARGEST_TABLE:
                values, index = np.unique(whole, return_inverse=True)
                return self.exactly(values)[index].reshape(whole.shape)
            self._first = max(0, least - margin)
            self._table = self._tabulate(np.arange(self._first, most + margin + 1))
        return self._table.take(whole - self._first if self._first else whole)

    def _tabulate(self, rows: Ints) -> Floats:
        """With many rows the time is a straight line from one step of the tile padding to the next."""
        step = max(self._scenario.cluster.device.curves.tile // 2, 1)
        # The knots reach past both ends, so that a time does not depend on the table that it is in.
        around = np.arange(max(rows[0] - step, 0), rows[-1] + step + 1)
        knots = around[(around < EVERY_ROW_BELOW) | (around % step <= 1)]
        return np.interp(rows, knots, self.exactly(knots))

    def exactly(self, rows: Ints) -> Floats:
        """With no table."""
        device, software = paced_device(self._scenario.cluster), self._scenario.software
        total = np.zeros(len(rows))
        for kernel in self._kernels:
            total += kernel_time(kernel.for_rows(rows.astype(np.float64)), device, software)
        return total * (rows > 0)
