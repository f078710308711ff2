"""Hyper-connections: a residual of several streams, mixed by weights that each token sets."""

from sim.model.builder import Builder
from sim.model.linear import linear
from sim.model.operator import Operator
from sim.model.parameters import Parameter


def hyper_connection(ops: Builder, name: str) -> tuple[list[Operator], list[Operator]]:
    """The operators that collapse the streams before a branch, and those that mix its output into them."""
    scenario, streams = ops.scenario, ops.scenario.model.hyper_connections
    tokens, hidden, weights = scenario.local_tokens, scenario.model.hidden, streams * (streams + 2)
    elements, size, name = tokens * hidden, tokens * hidden * ops.element, f"{name}.hyper"
    scalars = Parameter((weights + 3,), scenario.training.activation_format)
    before = [
        linear(
            ops,
            f"{name}.weights",
            "hyper_connection",
            tokens,
            (streams * hidden, weights),
            high_precision=True,
        ),
        ops.elementwise(
            f"{name}.sinkhorn", "hyper_connection", tokens * weights, (4, 6), flops=80, parameters=(scalars,)
        ),
        ops.elementwise(
            f"{name}.collapse",
            "hyper_connection",
            elements,
            (streams + 1, 3 * streams + 1),
            flops=2 * streams,
            saved=size,
        ),
    ]
    passes = 2 * streams + 1, 3 * streams + 2
    return before, [
        ops.elementwise(
            f"{name}.mix", "hyper_connection", elements, passes, flops=2 * streams * (streams + 1), saved=size
        )
    ]
