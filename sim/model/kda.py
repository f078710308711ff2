"""Kimi delta attention: the delta rule with a decay for each channel."""

from sim.model.builder import Builder
from sim.model.linear import linear
from sim.model.linear_mixer import Scan, in_projection, scan_operators
from sim.model.operator import Operator
from sim.spec.model import LayerSpec


def kimi_delta_attention(ops: Builder, layer: LayerSpec) -> list[Operator]:
    """The mixer's operators, from its norm to its output projection."""
    scenario, kda = ops.scenario, ops.scenario.model.kda
    assert kda
    width, rank, local = kda.heads * kda.head_dim, kda.head_dim, scenario.local_tokens
    operators = [
        ops.pre_norm("kda", ops.operand),
        in_projection(ops, "kda", (3 + kda.full_rank_gate) * width + kda.heads),
    ]
    for name in ("kda.decay",) if kda.full_rank_gate else ("kda.decay", "kda.gate"):
        saved = ops.tokens * width / scenario.layout.tp * ops.element
        operators += (
            linear(
                ops,
                f"{name}_down",
                "projection",
                local,
                (scenario.model.hidden, rank),
                saved=local * rank * ops.operand,
            ),
            linear(ops, f"{name}_up", "projection", ops.tokens, (rank, width), split="column", saved=saved),
        )
    scan = Scan(
        "kda",
        inputs=5 * width + kda.heads,
        convolved=3 * width,
        conv=kda.conv,
        values=width,
        norm=kda.head_dim,
        scalars=width + kda.heads,
        flops=8 * width * kda.head_dim,
        chunk=64,
        vector_rate=0.48,
        traffic=35,
    )
    return [*operators, *scan_operators(ops, scan)]
