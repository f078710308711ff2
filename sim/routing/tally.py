"""Totals over all the expert loads of a step."""

from dataclasses import dataclass, field

import numpy as np

from sim.routing.loads import LayerLoad
from sim.spec.arrays import Floats

SAMPLED_ROWS = 4096  # for each layer


@dataclass
class Tally:
    """Running totals of expert loads, over the cluster's expert groups, layers and micro-batches."""

    assignments: float = 0.0
    kept: float = 0.0
    rows: float = 0.0  # run, padding included
    busy_experts: float = 0.0  # with any rows
    experts: float = 0.0
    most_rows: float = 0.0
    skew_sum: float = 0.0
    batches: float = 0.0
    samples: dict[int, Floats] = field(default_factory=dict)  # rows an expert, by layer

    def add(self, layer: int, load: LayerLoad, batches: float) -> None:
        """Count a layer's load, which stands for `batches` micro-batches over all expert groups."""
        offered, rows = load.offered, load.rows
        assignments = float(offered[0].sum())
        self.assignments += batches * assignments
        self.kept += batches * assignments * load.kept
        self.rows += batches * float(rows.sum()) / len(rows)
        self.experts += batches * rows.shape[1]
        self.busy_experts += batches * (
            rows.shape[1] if rows.min() >= 1 else np.minimum(rows, 1).sum() / len(rows)
        )
        self.most_rows = max(self.most_rows, float(rows.max()))
        self.skew_sum += batches * float(offered.max(axis=1).mean()) * offered.shape[1] / assignments
        self.batches += batches
        if layer not in self.samples:
            self.samples[layer] = rows[:: max(1, rows.size // SAMPLED_ROWS)].flatten()

    @property
    def sample(self) -> Floats:
        """A flat sample of the rows that an expert runs, from every layer."""
        return np.concatenate(list(self.samples.values()))

    def summary(self) -> dict[str, float]:
        """The figures of `result.routing`: skew, drops, padding and rows for each expert."""
        return {
            "max_over_mean": self.skew_sum / self.batches,
            "dropped_share": max(0.0, 1 - self.kept / self.assignments),
            "padding_factor": self.rows / self.assignments,
            "rows_per_expert_mean": self.rows / self.experts,
            "rows_per_expert_p99": float(np.sort(sample := self.sample)[int(0.99 * (len(sample) - 1))]),
            "rows_per_expert_max": self.most_rows,
        }
