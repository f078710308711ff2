"""Hyper-connections: a residual of several streams, mixed by weights that each token sets."""

from sim.model.builder import Builder
from sim.model.linear import linear
from sim.model.operator import Operator
from sim.model.parameters import Parameter

FAMILY = "hyper_connection"


def hyper_connection(ops: Builder, name: str) -> tuple[list[Operator], list[Operator]]:
    """The operators that collapse the streams before a branch, and those that mix its output into them."""
    streams, elements = (
        ops.scenario.model.hyper_connections,
        ops.scenario.local_tokens * ops.scenario.model.hidden,
    )
    passes, flops = (2 * streams + 1, 3 * streams + 2), 2 * streams * (streams + 1)
    mix = ops.elementwise(
        f"{name}.hyper.mix", FAMILY, elements, passes, flops=flops, saved=elements * ops.element
    )
    return _collapse(ops, name, streams * (streams + 2), 3), [mix]


def collapse_for_head(ops: Builder) -> list[Operator]:
    """The operators that make one stream for the head. A plain residual needs none."""
    scenario, streams = ops.scenario, ops.scenario.model.hyper_connections
    saved = (streams - 1) * scenario.local_tokens * scenario.model.hidden * ops.element  # the head saves one
    return (
        [ops.operator("head.streams", saved=saved), *_collapse(ops, "head", streams, 1)]
        if streams > 1
        else []
    )


def _collapse(ops: Builder, name: str, weights: int, scales: int) -> list[Operator]:
    """Each token's `weights` from all its streams, normalised, and the streams' weighted sum."""
    scenario, streams, name = ops.scenario, ops.scenario.model.hyper_connections, f"{name}.hyper"
    tokens, hidden = scenario.local_tokens, scenario.model.hidden
    scalars, passes = (
        Parameter((weights + scales,), scenario.training.activation_format),
        (streams + 1, 3 * streams + 1),
    )
    return [
        linear(ops, f"{name}.weights", FAMILY, tokens, (streams * hidden, weights), high_precision=True),
        ops.elementwise(
            f"{name}.sinkhorn", FAMILY, tokens * weights, (4, 6), flops=80, parameters=(scalars,)
        ),
        ops.elementwise(
            f"{name}.collapse",
            FAMILY,
            tokens * hidden,
            passes,
            flops=2 * streams,
            saved=tokens * hidden * ops.element,
        ),
    ]
