"""Attention residuals: each branch reads a weighted sum of a bank of earlier blocks' outputs."""

from sim.model.builder import Builder
from sim.model.operator import Operator
from sim.model.parameters import Parameter


def mix_bank(ops: Builder, name: str, bank: int) -> Operator:
    """One kernel scores and sums the bank's tensors. The backward pass adds to the gradient of each."""
    hidden = ops.scenario.model.hidden
    elements, weights = (
        ops.scenario.local_tokens * hidden,
        Parameter((2 * hidden,), ops.scenario.training.activation_format),
    )
    return ops.elementwise(
        f"{name}.bank", "attention_residual", elements, (bank + 1, 3 * bank + 1),
        flops=6 * bank, saved=elements * ops.element, parameters=(weights,),
    )  # fmt: skip
