"""What the linear mixers share: a short convolution, a chunked scan and a gated norm."""

from dataclasses import replace
from typing import NamedTuple

from sim.hardware.chunked_scan import BACKWARD_TIME, ChunkedScan
from sim.model.builder import Builder
from sim.model.linear import linear
from sim.model.operator import Collective, Operator
from sim.model.parameters import Parameter


class Scan(NamedTuple):
    """The sizes of a linear mixer. Widths are of all heads together."""

    name: str
    inputs: int  # that the projections make
    convolved: int  # of those
    conv: int  # the convolution's weights for each channel, any bias included
    values: int
    norm: int  # the gated norm's weights
    scalars: int  # decays, biases and skips
    flops: int  # of one token's forward pass
    chunk: int  # tokens
    vector_rate: float  # its FLOP/s over the vector peak
    traffic: float  # the bytes of a forward pass, with its intermediates, over those of its values


def in_projection(ops: Builder, name: str, outputs: int) -> Operator:
    """One column-parallel GEMM for the scan's inputs and gates."""
    shape, saved = (
        (ops.scenario.model.hidden, outputs),
        ops.tokens * outputs / ops.scenario.layout.tp * ops.element,
    )
    named = dict.fromkeys(("q_proj", "k_proj", "v_proj"), outputs / 3)
    return linear(
        ops, f"{name}.in", "projection", ops.tokens, shape, split="column", saved=saved, outputs=named
    )


def scan_operators(ops: Builder, scan: Scan) -> list[Operator]:
    """From the convolution to the output projection. CP swaps the sequence for heads around them."""
    scenario, tp, name = ops.scenario, ops.scenario.layout.tp, scan.name
    convolved, values = (ops.tokens * width / tp for width in (scan.convolved, scan.values))  # elements
    number, core_ops = scenario.training.activation_format, ops.within("core_attn")
    conv = core_ops.elementwise(
        f"{name}.conv", "convolution", convolved, (2, 3), flops=2 * scan.conv, launches=(1, 2),
        saved=convolved * ops.element, model_flops=2 * scan.conv * scan.convolved,
        parameters=(Parameter((scan.convolved, 1, scan.conv), number, tp),),
    )  # fmt: skip
    flops, moved = ops.tokens * scan.flops / tp, (convolved + values) * ops.element
    shape = ChunkedScan(flops, scenario.training.seq_len / scan.chunk, scan.vector_rate, number)
    whole = max(scan.traffic * values * ops.element, moved)
    forward = ops.kernel(
        f"{name}.scan",
        "scan",
        moved,
        "forward",
        flops=flops,
        extra_bytes=whole - moved,
        launches=8,
        shape=shape,
    )
    backward = replace(
        forward, phase="backward", bytes=2 * moved, flops=2 * flops,
        extra_bytes=BACKWARD_TIME * whole - 2 * moved, launches=16, shape=replace(shape, backward=True),
    )  # fmt: skip
    core = core_ops.operator(
        forward.name, (forward,), (backward,), working=whole / 2, model_flops=scan.flops,
        parameters=(Parameter((scan.scalars,), number, tp),), tensors=(("attention_output", 0.0),),
    )  # fmt: skip
    output = values * ops.element
    gate = ops.elementwise(
        f"{name}.gated_norm", "norm", values, (3, 5), launches=(1, 2), saved=values * ops.operand,
        parameters=(Parameter((scan.norm,), number, tp if scan.norm == scan.values else 1),),
    )  # fmt: skip
    out = scan.values, scenario.model.hidden
    return [
        *_exchange(ops, f"{name}.inputs", scan.inputs),
        conv,
        core,
        ops.operator(f"{name}.context", saved=output, tensors=(("attention_output", output),)),
        gate,
        *_exchange(ops, f"{name}.context", scan.values),
        linear(
            ops, f"{name}.output", "projection", ops.tokens, out, split="row", outputs={"out_proj": out[1]}
        ),
    ]


def _exchange(ops: Builder, name: str, width: int) -> list[Operator]:
    size = ops.tokens * width / ops.scenario.layout.tp * ops.element
    swap = Collective(f"{name}.all_to_all", "cp", "all_to_all", "cp", size)
    return [ops.operator(swap.name, (swap,), (swap,))] * (ops.scenario.layout.cp > 1)
