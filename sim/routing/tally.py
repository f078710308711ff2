"""Totals of expert loads over a step's layers and micro-batches, and over the cluster."""

from dataclasses import dataclass, field

import numpy as np

from sim.routing.loads import LayerLoad
from sim.spec.arrays import Floats

SAMPLED_SLOTS = 4096  # for each layer


@dataclass
class Tally:
    """Totals of one quantity, such as the rows that experts run, padding included."""

    amount: float = 0.0
    slots: float = 0.0
    used_slots: float = 0.0  # with any amount
    most: float = 0.0  # in one slot
    samples: dict[int, Floats] = field(default_factory=dict)  # of single slots' amounts, by layer

    def add(self, layer: int, amounts: Floats, runs: float) -> None:
        """Count amounts [micro-batch, slot] that stand for `runs` micro-batches."""
        batches, slots = amounts.shape
        self.amount += runs * float(amounts.sum()) / batches
        self.slots += runs * slots
        self.used_slots += runs * (slots if amounts.min() >= 1 else np.minimum(amounts, 1).sum() / batches)
        self.most = max(self.most, float(amounts.max()))
        if layer not in self.samples:
            self.samples[layer] = amounts[:: max(1, amounts.size // SAMPLED_SLOTS)].flatten()

    @property
    def sample(self) -> Floats:
        """The sampled amounts of all layers, in rising order."""
        return np.sort(np.concatenate(list(self.samples.values())))


@dataclass
class RoutingTally:
    """Totals of what the routers chose, before any capacity limit."""

    assignments: float = 0.0
    kept: float = 0.0
    skew_sum: float = 0.0
    runs: float = 0.0

    def add(self, load: LayerLoad, runs: float) -> None:
        """Count a load that stands for `runs` micro-batches."""
        assignments = float(load.offered[0].sum())
        self.assignments += runs * assignments
        self.kept += runs * assignments * load.kept
        self.skew_sum += runs * float(load.offered.max(axis=1).mean()) * load.offered.shape[1] / assignments
        self.runs += runs

    def summary(self, rows: Tally) -> dict[str, float]:
        """A result's `routing`, given the tally of the rows that were run."""
        return {
            "max_over_mean": self.skew_sum / self.runs,
            "dropped_share": max(0.0, 1 - self.kept / self.assignments),
            "padding_factor": rows.amount / self.assignments,
            "rows_per_expert_mean": rows.amount / rows.slots,
            "rows_per_expert_p99": float((sample := rows.sample)[int(0.99 * (len(sample) - 1))]),
            "rows_per_expert_max": rows.most,
        }
