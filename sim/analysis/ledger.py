"""FLOPs and HBM bytes of every kernel in a step, over the whole cluster."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from sim.hardware.pace import paced_device
from sim.hardware.roofline import fixed_time, kernel_time, reread_bytes
from sim.routing.tally import Tally
from sim.schedule.setting import Setting
from sim.workload.block import Block
from sim.workload.kernel import Amount, Gemm, Kernel
from sim.workload.operator import kernels_of

SAMPLED_EXPERTS = 2048


@dataclass(frozen=True)
class Entry:
    """One kernel. Totals are over the step and cluster; a call is one device's, or one expert's."""

    kernel: Kernel
    block: str
    calls: float
    launches: float  # how often a device runs it, for all its experts at once
    flops: float
    lower_bound: float
    corrections: float
    rereads: float


class Ledger:
    def __init__(self, setting: Setting, tally: Tally | None) -> None:
        self._scenario, self._tally = setting.scenario, tally
        scenario = setting.scenario
        ranks = scenario.cluster.devices // scenario.layout.pp
        self._runs: Counter[Block] = Counter()
        for stage in setting.stages:
            for placed in stage:
                self._runs[placed.block] += ranks * scenario.micro_batches
        for position in range(scenario.layout.pp):
            self._runs[setting.update_block(position)] += ranks
        self._expert_runs = sum(runs for block, runs in self._runs.items() if block.expert_parameters)
        if tally:
            rows = np.sort(tally.sample)
            self._sample = rows[
                np.linspace(0, len(rows) - 1, min(len(rows), SAMPLED_EXPERTS)).round().astype(int)
            ]
            self._sample, self._sample_weights = np.unique(self._sample, return_counts=True)
        self.entries = list(self._entries())

    @property
    def executed_flops(self) -> float:
        return sum(entry.flops for entry in self.entries)

    def hbm_bytes(self) -> dict[str, float]:
        """`saved` is the part of the forward's writes that is kept for the backward pass."""
        totals = dict.fromkeys(("forward", "saved", "backward", "recompute", "optimizer"), 0.0)
        for entry in self.entries:
            totals[entry.kernel.phase] += entry.lower_bound + entry.corrections
        rows = self._tally.rows * self._scenario.layout.etp / self._expert_runs if self._tally else 0.0
        for block, runs in self._runs.items():
            totals["saved"] += runs * (block.saved.fixed + block.logits + block.saved.per_row * rows)
        return totals

    def rows(self) -> list[dict[str, Any]]:
        """One for each operator and phase."""
        merged: dict[tuple[object, ...], list[Entry]] = {}
        for entry in self.entries:
            kernel = entry.kernel
            size = None if kernel.phase == "optimizer" else (kernel.flops, kernel.bytes, kernel.extra_bytes)
            merged.setdefault((kernel.name, kernel.phase, size), []).append(entry)
        rows = [self._row(entries) for entries in merged.values()]
        flops, seconds = (sum(row[key] for row in rows) or 1.0 for key in ("total_flops", "device_time_s"))
        return [
            row | {"flops_share": row["total_flops"] / flops, "time_share": row["device_time_s"] / seconds}
            for row in rows
        ]

    def _entries(self) -> Iterator[Entry]:
        exact, device = self._scenario.software.exact, self._scenario.cluster.device
        for block, runs in self._runs.items():
            for kernel in kernels_of((*block.forward, *block.backward)):
                calls = rows = busy = float(runs)
                if kernel.per_expert and self._tally:
                    share = runs / self._expert_runs * self._scenario.layout.etp
                    calls, rows, busy = (
                        share * n for n in (self._tally.experts, self._tally.rows, self._tally.busy_experts)
                    )
                rereads = 0.0
                if isinstance(kernel.shape, Gemm) and not exact:
                    rereads = calls * self._mean(kernel, lambda k: reread_bytes(cast(Gemm, k.shape), device))
                lower_bound = kernel.bytes * rows + kernel.weight_bytes * busy
                extra = 0.0 if exact else kernel.extra_bytes * rows + kernel.weight_extra_bytes * busy
                if lower_bound or extra:
                    yield Entry(
                        kernel,
                        block.name,
                        calls,
                        runs,
                        kernel.flops * rows,
                        lower_bound,
                        extra + rereads,
                        rereads,
                    )

    def _mean(self, kernel: Kernel, measure: Callable[[Kernel], Amount]) -> float:
        if not kernel.per_expert:
            return float(measure(kernel))
        values = measure(kernel.for_rows(self._sample)) * (self._sample > 0)
        return float(values @ self._sample_weights / self._sample_weights.sum())

    def _row(self, entries: list[Entry]) -> dict[str, Any]:
        device, software = paced_device(self._scenario.cluster), self._scenario.software
        kernel = entries[0].kernel
        calls, flops, lower_bound, corrections, rereads = (
            sum(getattr(entry, key) for entry in entries)
            for key in ("calls", "flops", "lower_bound", "corrections", "rereads")
        )
        seconds = sum(
            entry.calls * self._mean(entry.kernel, lambda k: kernel_time(k, device, software))
            + entry.launches * fixed_time(entry.kernel, device, software)
            for entry in entries
        )
        moved = lower_bound + corrections
        dtype = kernel.shape.dtype if kernel.shape else self._scenario.training.activation_dtype
        rows = self._tally.rows / self._tally.experts if kernel.per_expert and self._tally else 1.0
        limits = {
            "memory": moved / device.memory_bandwidth,
            "compute": flops / device.peak(dtype),
            "vector": 0.0 if software.exact else kernel.vector_flops * rows * calls / device.vector_peak,
        }
        return {
            "operator": kernel.name,
            "family": kernel.family,
            "phase": kernel.phase,
            "dtype": dtype,
            "scope": "one call, " + ("mean expert" if kernel.per_expert else "one device"),
            "flops": flops / calls,
            "bytes": moved / calls,
            "bytes_lower_bound": lower_bound / calls,
            "bytes_corrections": corrections / calls,
            "bytes_reread": rereads / calls,
            "intensity": flops / moved,
            "ridge": device.peak(dtype) / device.memory_bandwidth,
            "bound": max(limits, key=limits.__getitem__),
            "time_s": seconds / calls,
            "calls": calls,
            "total_flops": flops,
            "total_bytes": moved,
            "device_time_s": seconds / self._scenario.cluster.devices,
        }
