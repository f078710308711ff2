"""The timing of a linear mixer's chunked scan: the delta rule, or Mamba-2's SSD.

The constants follow aiconfigurator's H100 timings and flash-linear-attention's on a GB200.
"""

from dataclasses import dataclass, replace
from typing import Self

from sim.hardware.kernel import Amount
from sim.spec.device import Device
from sim.spec.number_formats import NumberFormat
from sim.spec.software import Software

CHUNK_TIME = 1.5e-6  # to pass a state from one chunk to the next, however few the heads
BACKWARD_TIME = 2.75  # over the forward's: twice the FLOPs, and the states again


@dataclass(frozen=True, slots=True)
class ChunkedScan:
    """One forward or backward call. Its small products wait for decays and solves on the vector units."""

    flops: Amount  # of the forward pass
    chunks: float  # in one sequence
    vector_rate: float  # its FLOP/s over the vector peak
    format: NumberFormat
    backward: bool = False

    def at(self, amount: Amount) -> Self:
        """The call for this many times the work."""
        return replace(self, flops=self.flops * amount)

    def compute_time(self, device: Device) -> Amount:
        """Seconds for the work within chunks, then for the pass along them."""
        forward = self.flops / (self.vector_rate * device.vector_peak) + self.chunks * CHUNK_TIME
        return forward * (BACKWARD_TIME if self.backward else 1)

    def efficiency(self, device: Device, software: Software) -> float:
        """One: all frameworks call the same kernels."""
        return 1.0

    def reread_bytes(self, device: Device) -> Amount:
        """Zero: its intermediates count as the kernel's extra bytes."""
        return 0.0
