"""How uneven a scenario's expert loads are, layer by layer."""

import math
from typing import Any

import numpy as np

from sim.model.builder import Builder
from sim.model.mlp import mlp
from sim.model.moe import expert_rows
from sim.model.operator import kernels_of
from sim.routing.loads import LayerLoad, Loads
from sim.routing.replay import replayed_steps
from sim.spec.arrays import Floats
from sim.spec.errors import ScenarioError
from sim.spec.model import Moe
from sim.spec.scenario import Scenario
from sim.spec.trace import Trace


def moe_of(scenario: Scenario) -> Moe:
    """The scenario's `model.moe` section. A dense model is refused."""
    if scenario.model.moe is None:
        raise ScenarioError(f"{scenario.name}: the model has no experts to route to; try mixtral-8x7b")
    return scenario.model.moe


def skew_by_layer(scenario: Scenario) -> list[dict[str, Any]]:
    """The figures of skew for each MoE layer, in the first expert group.

    Each figure is taken for each micro-batch and step, then averaged.
    """
    ridge, steps = ridge_rows(scenario), [Loads(scenario, step) for step in replayed_steps(scenario)]
    return [
        _skew([loads.of(layer) for loads in steps], scenario.layout.ep, ridge)
        for layer in scenario.model.moe_layers
    ]


def ridge_rows(scenario: Scenario) -> float:
    """The rows below which an expert's forward GEMMs are memory-bound; infinite if they always are."""
    routed, device = Builder(scenario, expert_rows(scenario)), scenario.cluster.device
    operators = mlp(routed, "experts", 1, moe_of(scenario).expert_hidden)
    kernels = [kernel for each in operators for kernel in kernels_of(each.forward)]
    # Each row's arithmetic leaves time to move this many bytes beyond its own, and the weights need it.
    spare = sum(
        kernel.flops / device.peak(kernel.shape.format.peak) * device.memory_bandwidth - kernel.bytes
        for kernel in kernels
        if kernel.shape
    )
    return float(sum(kernel.weight_bytes for kernel in kernels) / spare) if spare > 0 else math.inf


def as_trace(scenario: Scenario) -> Trace:
    """The scenario's own trace, or the rows that its first expert group is offered."""
    moe_of(scenario)
    if scenario.inputs.trace:
        return scenario.inputs.trace
    loads, layers = Loads(scenario), scenario.model.moe_layers
    counts = np.stack([loads.of(layer).offered.astype(np.float32) for layer in layers], axis=1)
    note = f"The trace is synthetic: a {scenario.routing.load} load with seed {scenario.seed}."
    return Trace(counts[None, :, :, None], (0,), tuple(layers), notes=(note,))


def max_over_mean(rows: Floats) -> float:
    """The largest entry of the last axis over its mean, averaged over the other axes."""
    return float((rows.max(axis=-1) / rows.mean(axis=-1)).mean())


def variation(rows: Floats) -> float:
    """The coefficient of variation along the last axis, averaged over the other axes."""
    return float((rows.std(axis=-1) / rows.mean(axis=-1)).mean())


def _skew(steps: list[LayerLoad], ranks: int, ridge: float) -> dict[str, Any]:
    offered, rows = (np.concatenate([getattr(load, name) for load in steps]) for name in ("offered", "rows"))
    by_rank = rows.reshape(len(rows), ranks, -1).sum(axis=2)
    return {
        "layer": steps[0].layer,
        "max_over_mean": max_over_mean(offered),
        "cv": variation(offered),
        "busiest_rank": int(by_rank.sum(axis=0).argmax()),
        "rank_max_over_mean": max_over_mean(by_rank),
        "rows_per_expert_min": float(rows.min(axis=1).mean()),
        "rows_per_expert_mean": float(rows.mean()),
        "rows_per_expert_max": float(rows.max(axis=1).mean()),
        "experts_below_ridge": float((rows < ridge).sum(axis=1).mean()),
    }
