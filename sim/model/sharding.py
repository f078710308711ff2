"""The sharding policy of data parallelism: what it shards, and how it gathers and reduces."""

from typing import NamedTuple

from sim.hardware.kernel import Amount
from sim.model.operator import Pattern
from sim.model.parameters import Numel
from sim.spec.scenario import Scenario

BUCKET_NUMEL = 40e6  # Megatron's default


class Sync(NamedTuple):
    """The collective that gathers weights, or the one that reduces gradients."""

    name: str
    pattern: Pattern
    element_bytes: float
    overlapped: bool  # or else the compute stream waits for it
    every_pass: bool  # or else once a step
    layers_held: int  # if it runs in every pass: whose whole weights or gradients are in memory at once


class Sharding(NamedTuple):
    """Which states are sharded over the data-parallel groups, and the collectives that this takes."""

    degrees: Numel  # the ranks in the dense and in the expert group
    optimizer: bool
    gradients: bool
    weights: bool
    gather: Sync | None
    reduce: Sync
    bucket_numel: float  # blocks join a bucket until it has this many elements

    def kept(self, numel: Numel, sharded: bool) -> Amount:
        """The elements of a state that one rank keeps, of those that it would keep unsharded."""
        return (
            numel.dense / self.degrees.dense + numel.expert / self.degrees.expert if sharded else numel.total
        )


def sharding_of(scenario: Scenario, zero: int | None = None) -> Sharding:
    """The policy of a ZeRO stage, by default the scenario's."""
    layout, training = scenario.layout, scenario.training
    zero = layout.zero if zero is None else zero
    optimizer, gradients, weights = zero >= 1, zero >= 2, zero >= 3
    prefetches, hides = scenario.overlaps("dp_param"), scenario.overlaps("dp_grad")
    gathered = 1 + layout.prefetch_layers * prefetches
    gather = Sync("parameters", "all_gather", training.element_bytes, prefetches, weights, gathered)
    reduction: Pattern = "reduce_scatter" if optimizer else "all_reduce"
    return Sharding(
        Numel(scenario.dp * layout.cp, scenario.expert_dp),
        optimizer,
        gradients,
        weights,
        gather=gather if optimizer else None,
        reduce=Sync("gradients", reduction, training.gradient_bytes, hides, gradients, 1 + hides),
        bucket_numel=0 if gradients else BUCKET_NUMEL,
    )
