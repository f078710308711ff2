"""Scores, softmax and values: flash or naive; whole, windowed or split over the context."""

from dataclasses import replace
from typing import NamedTuple

from sim.hardware.flash_attention import FlashAttention
from sim.hardware.gemm import Gemm
from sim.hardware.kernel import Kernel, Phase
from sim.model.builder import Builder
from sim.model.linear import linear
from sim.model.operator import Call, Collective, Operator, Pattern
from sim.spec.model import Window
from sim.spec.number_formats import FP32

SOFTMAX_FLOPS = 5  # for each score


class Heads(NamedTuple):
    """The heads on one TP rank, and their widths."""

    queries: float
    keys: float
    qk_dim: int
    v_dim: int


def kept_pairs(seq_len: int, window: Window | None) -> float:
    """The query-key pairs of one head in one sequence. Causal attention counts as half the square."""
    causal = seq_len**2 / 2
    if not window:
        return causal
    size = min(window.size, seq_len)
    if window.chunked:
        return (seq_len // size * size**2 + (seq_len % size) ** 2) / 2
    return min(causal, size * seq_len - size * (size - 1) / 2)


def attend(ops: Builder, heads: Heads, window: Window | None) -> list[Operator]:
    """Core attention on Q, K and V, then the output projection."""
    scenario, model, core_ops = ops.scenario, ops.scenario.model, ops.within("core_attn")
    row = ops.tokens * ops.element
    queries, output = row * heads.queries * heads.qk_dim, row * heads.queries * heads.v_dim  # bytes
    keys_values = row * heads.keys * (heads.qk_dim + heads.v_dim)
    pairs = kept_pairs(scenario.training.seq_len, window)
    if flash := scenario.software.attention == "flash":
        core = _flash(core_ops, heads, pairs, queries + keys_values + output, queries)
    else:
        core = _naive(core_ops, heads)
    if scenario.layout.cp > 1:
        core = _context_parallel(core_ops, core, queries, keys_values, output)
    flops = 2 * pairs / scenario.training.seq_len * model.heads * (heads.qk_dim + heads.v_dim)
    # Flash attention's backward reads its output at full width, and the projection shares that copy.
    kept = output if flash else output / ops.element * ops.operand
    shape = model.heads * heads.v_dim, model.hidden
    return [
        replace(core, model_flops=flops),
        ops.operator("attention.context", saved=kept),
        linear(ops, "attention.output", "projection", ops.tokens, shape, split="row", bias=model.output_bias),
    ]


def _flash(ops: Builder, heads: Heads, pairs: float, moved: float, queries: float) -> Operator:
    training, layout = ops.scenario.training, ops.scenario.layout
    by_head, by_query = (layout.cp, 1) if layout.cp_mode == "alltoall" else (1, layout.cp)
    shape = FlashAttention(
        training.micro_batch * heads.queries / by_head,
        training.seq_len / by_query,
        pairs / by_query,
        heads.qk_dim,
        heads.v_dim,
        training.activation_format,
    )
    scores = shape.heads * shape.pairs
    flops, softmax = 2 * scores * (heads.qk_dim + heads.v_dim), SOFTMAX_FLOPS * scores
    forward = Kernel("attention.core", "attention", moved, flops=flops, vector_flops=softmax, shape=shape)
    backward = Kernel(
        "attention.core",
        "attention",
        2 * moved,
        flops=2 * flops,
        vector_flops=2 * softmax,
        # The queries' gradient is summed in fp32, between a kernel that clears it and one that converts it.
        extra_bytes=2 * queries * FP32.bytes / ops.element,
        launches=3,
        shape=replace(shape, backward=True),
        phase="backward",
    )
    log_sums = ops.tokens * heads.queries * FP32.bytes
    return ops.operator("attention.core", (forward,), (backward,), saved=log_sums)


def _naive(ops: Builder, heads: Heads) -> Operator:
    """The whole square, masked or not, goes through HBM."""
    scenario, training, size = ops.scenario, ops.scenario.training, ops.element
    batch, qk_dim, v_dim = training.micro_batch * heads.queries, heads.qk_dim, heads.v_dim
    keys, queries = training.seq_len, training.seq_len / scenario.layout.cp
    scores = batch * queries * keys

    def gemm(name: str, m: float, n: float, k: float, phase: Phase = "backward") -> Kernel:
        shape = Gemm(m, n, k, training.activation_format, batch)
        moved, flops = batch * (m * k + k * n + m * n) * size, 2 * batch * m * n * k
        return Kernel(f"attention.{name}", "attention", moved, flops, shape=shape, phase=phase)

    # A causal softmax reads only the half that it keeps, and writes the whole square.
    softmax = ops.elementwise("attention.softmax", "softmax", scores, (1.5, 2), flops=SOFTMAX_FLOPS)
    dropout = ops.operator("attention.dropout")
    if scenario.model.dropout:
        passes = 2 + 1 / size  # and a mask of one byte
        dropout = ops.elementwise(
            "attention.dropout", "dropout", scores, (passes, passes), saved=scores * (size + 1)
        )
    transposed = 2 * batch * queries * v_dim * size
    forward = (
        gemm("scores", queries, keys, qk_dim, "forward"),
        *softmax.forward,
        *dropout.forward,
        gemm("values", queries, v_dim, keys, "forward"),
        ops.vector_kernel("attention.transpose", "transpose", 0.0, extra=transposed),
    )
    backward = (
        ops.vector_kernel("attention.transpose", "transpose", 0.0, "backward", extra=transposed),
        gemm("values.dgrad", queries, keys, v_dim),
        gemm("values.vgrad", keys, v_dim, queries),
        *dropout.backward,
        *softmax.backward,
        gemm("scores.qgrad", queries, qk_dim, keys),
        gemm("scores.kgrad", keys, qk_dim, queries),
    )
    saved = scores * size + dropout.saved
    return ops.operator("attention.core", forward, backward, saved=saved, working=2 * scores * size)


def _context_parallel(
    ops: Builder, core: Operator, queries: float, keys_values: float, output: float
) -> Operator:
    cp, mode = ops.scenario.layout.cp, ops.scenario.layout.cp_mode

    def collective(name: str, pattern: Pattern, size: float) -> Collective:
        return Collective(f"attention.{name}.{pattern}", "cp", pattern, "cp", size)

    def ring(calls: tuple[Call, ...], size: float, merged: float, phase: Phase) -> tuple[Call, ...]:
        """cp blocks of attention; the next block's keys travel behind each but the last."""
        blocks = tuple(replace(k, launches=k.launches * cp) for k in calls if isinstance(k, Kernel))
        passed = replace(collective("kv", "ring", cp * size), overlapped=blocks, overlapped_share=1 - 1 / cp)
        extra = 3 * cp * merged
        return passed, ops.vector_kernel(
            "attention.merge", "transpose", 0.0, phase, extra=extra, launches=3 * cp
        )

    if mode == "alltoall":
        inward = collective("qkv", "all_to_all", queries + keys_values)
        outward = collective("context", "all_to_all", output)
        forward, backward = (inward, *core.forward, outward), (outward, *core.backward, inward)
        return replace(core, forward=forward, backward=backward, saved=core.saved + output)
    if mode == "allgather":
        gather = collective("kv", "all_gather", cp * keys_values)
        backward = (gather, *core.backward, collective("kv", "reduce_scatter", cp * keys_values))
        working = core.working + 2 * cp * keys_values
        return replace(core, forward=(gather, *core.forward), backward=backward, working=working)
    forward = ring(core.forward, keys_values, output, "forward")
    backward = ring(core.backward, 2 * keys_values, queries + keys_values, "backward")  # with their gradients
    return replace(core, forward=forward, backward=backward, working=core.working + 4 * keys_values)
