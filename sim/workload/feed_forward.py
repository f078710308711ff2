"""A plain or gated FFN: dense, shared by all tokens, or one routed expert."""

from sim.workload.operator import Operator
from sim.workload.primitives import Primitives

ACTIVATION_FLOPS = 8


def feed_forward(ops: Primitives, name: str, rows: float, width: float) -> list[Operator]:
    """`width` is this rank's. Routed experts leave their collectives to the dispatcher."""
    model = ops.scenario.model
    branches = 2 if model.gated else 1
    elements = rows * width
    routed = ops.per_expert
    # As in DeepSeek-V3, an activation that is recomputed keeps its input in the run's precision.
    recomputed = routed and "moe_act" in ops.scenario.training.recomputed_modules
    return [
        ops.linear(
            f"{name}.up",
            name,
            rows,
            model.hidden,
            branches * width,
            split=None if routed else "column",
            bias=model.ffn_bias,
            saved=branches * elements * (ops.operand if recomputed else ops.element),
        ),
        (ops.within("moe_act") if routed else ops).elementwise(
            f"{name}.activation",
            "activation",
            elements,
            (branches + 1, 2 * branches + 1),
            flops=ACTIVATION_FLOPS,
            saved=elements * ops.operand,
        ),
        ops.linear(
            f"{name}.down",
            name,
            rows,
            width,
            model.hidden,
            split=None if routed else "row",
            bias=model.ffn_bias,
        ),
    ]
