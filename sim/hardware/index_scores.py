"""The timing of an indexer's scores."""

from dataclasses import dataclass, replace
from typing import Self

from sim.hardware.kernel import Amount
from sim.hardware.roofline import sustained_rate
from sim.spec.device import Device
from sim.spec.number_formats import NumberFormat
from sim.spec.software import Software


@dataclass(frozen=True, slots=True)
class IndexScores:
    """Queries times keys, summed over heads on chip. It is attention's first GEMM, with no softmax."""

    flops: Amount
    format: NumberFormat

    def at(self, amount: Amount) -> Self:
        """The call for this many keys a query."""
        return replace(self, flops=self.flops * amount)

    def compute_time(self, device: Device) -> Amount:
        """Seconds at attention's matrix rate."""
        return self.flops / (sustained_rate(self.format, device) * device.curves.attention_rate)

    def efficiency(self, device: Device, software: Software) -> float:
        """The profile's rate for attention over the curves' rate."""
        return software.costs.attention_efficiency

    def reread_bytes(self, device: Device) -> Amount:
        """Zero: the keys are taken to stay on chip."""
        return 0.0
