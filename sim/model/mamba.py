"""Mamba-2, as in Nemotron-H."""

from sim.model.builder import Builder
from sim.model.linear_mixer import Scan, in_projection, scan_operators
from sim.model.operator import Operator
from sim.spec.model import LayerSpec


def mamba(ops: Builder, layer: LayerSpec) -> list[Operator]:
    """The mixer's operators, from its norm to its output projection."""
    sizes = ops.scenario.model.mamba
    assert sizes
    inner, shared = sizes.heads * sizes.head_dim, 2 * sizes.groups * sizes.state  # B and C
    scan = Scan(
        "mamba",
        inputs=2 * inner + shared + sizes.heads,
        convolved=inner + shared,
        conv=sizes.conv + 1,
        values=inner,
        norm=inner,
        scalars=3 * sizes.heads,
        flops=7 * inner * sizes.state,
        chunk=128,
        vector_rate=1.25,  # assumed to be the gated delta net's; no timing is published
        traffic=12,  # mostly fp32 states, each written and read twice
    )
    return [
        ops.pre_norm(scan.name, ops.operand),
        in_projection(ops, scan.name, scan.inputs),
        *scan_operators(ops, scan),
    ]
