"""Scores, softmax and values: flash and naive; whole, windowed and split over the context."""

from dataclasses import replace

from sim.spec.model import Model
from sim.workload.kernel import FlashAttention, Gemm, Kernel, Phase
from sim.workload.operator import Collective, Operator, Pattern, Step
from sim.workload.primitives import FP32, Primitives

SOFTMAX_FLOPS = 5  # for each score


def kept_pairs(model: Model, seq_len: int, windowed: bool) -> float:
    """Query-key pairs of one head. Causal attention counts as half the square."""
    causal = seq_len**2 / 2
    if not (windowed and model.window):
        return causal
    size = min(model.window.size, seq_len)
    if model.window.chunked:
        return (seq_len // size * size**2 + (seq_len % size) ** 2) / 2
    return min(causal, size * seq_len - size * (size - 1) / 2)


def head_widths(model: Model) -> tuple[int, int]:
    """Of queries and keys, and of values."""
    if model.mla:
        return model.mla.qk_nope_head_dim + model.mla.qk_rope_head_dim, model.mla.v_head_dim
    return model.head_dim, model.head_dim


def attention_core(ops: Primitives, windowed: bool) -> Operator:
    scenario, model = ops.scenario, ops.scenario.model
    heads = model.heads / scenario.layout.tp
    kv_heads = heads if model.mla else max(1.0, model.kv_heads / scenario.layout.tp)
    qk_dim, v_dim = head_widths(model)
    row = ops.tokens * ops.element
    queries, output = row * heads * qk_dim, row * heads * v_dim  # bytes
    keys_values = row * kv_heads * (qk_dim + v_dim)
    if scenario.software.attention == "flash":
        core = _flash(ops, heads, windowed, queries + keys_values + output, queries)
    else:
        core = _naive(ops, heads)
    if scenario.layout.cp == 1:
        return core
    return _across_context(ops, core, queries, keys_values, output)


def _flash(ops: Primitives, heads: float, windowed: bool, moved: float, queries: float) -> Operator:
    scenario, training, cp = ops.scenario, ops.scenario.training, ops.scenario.layout.cp
    qk_dim, v_dim = head_widths(scenario.model)
    by_head, by_query = (cp, 1) if scenario.layout.cp_mode == "alltoall" else (1, cp)
    shape = FlashAttention(
        training.micro_batch * heads / by_head,
        training.seq_len / by_query,
        kept_pairs(scenario.model, training.seq_len, windowed) / by_query,
        qk_dim,
        v_dim,
        training.activation_dtype,
    )
    scores = shape.heads * shape.pairs
    flops, softmax = 2 * scores * (qk_dim + v_dim), SOFTMAX_FLOPS * scores
    forward = Kernel("attention.core", "attention", moved, flops=flops, vector_flops=softmax, shape=shape)
    backward = Kernel(
        "attention.core",
        "attention",
        2 * moved,
        flops=2 * flops,
        vector_flops=2 * softmax,
        # The queries' gradient is summed in fp32, between a kernel that clears it and one that converts it.
        extra_bytes=2 * queries * FP32 / ops.element,
        launches=3,
        shape=replace(shape, backward=True),
        phase="backward",
    )
    return ops.operator("attention.core", (forward,), (backward,), saved=ops.tokens * heads * FP32)


def _naive(ops: Primitives, heads: float) -> Operator:
    """The whole square, masked or not, goes through HBM."""
    scenario, training, size = ops.scenario, ops.scenario.training, ops.element
    qk_dim, v_dim = head_widths(scenario.model)
    batch = training.micro_batch * heads
    keys, queries = training.seq_len, training.seq_len / scenario.layout.cp
    scores = batch * queries * keys

    def product(name: str, m: float, n: float, k: float, phase: Phase = "backward") -> Kernel:
        shape = Gemm(m, n, k, training.activation_dtype, batch)
        moved = batch * (m * k + k * n + m * n) * size
        return Kernel(
            f"attention.{name}", "attention", moved, 2 * batch * m * n * k, shape=shape, phase=phase
        )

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
        product("scores", queries, keys, qk_dim, "forward"),
        *softmax.forward,
        *dropout.forward,
        product("values", queries, v_dim, keys, "forward"),
        ops.sweep("attention.transpose", "transpose", 0.0, extra=transposed),
    )
    backward = (
        ops.sweep("attention.transpose", "transpose", 0.0, "backward", extra=transposed),
        product("values.dgrad", queries, keys, v_dim),
        product("values.vgrad", keys, v_dim, queries),
        *dropout.backward,
        *softmax.backward,
        product("scores.qgrad", queries, qk_dim, keys),
        product("scores.kgrad", keys, qk_dim, queries),
    )
    saved = scores * size + dropout.saved
    return ops.operator("attention.core", forward, backward, saved=saved, working=2 * scores * size)


def _across_context(
    ops: Primitives, core: Operator, queries: float, keys_values: float, output: float
) -> Operator:
    cp, mode = ops.scenario.layout.cp, ops.scenario.layout.cp_mode

    def exchange(name: str, pattern: Pattern, size: float) -> Collective:
        return Collective(f"attention.{name}.{pattern}", "cp", pattern, "cp", size)

    def ring(steps: tuple[Step, ...], size: float, merged: float, phase: Phase) -> tuple[Step, ...]:
        """cp blocks of attention; the next block's keys travel behind each but the last."""
        blocks = tuple(replace(k, launches=k.launches * cp) for k in steps if isinstance(k, Kernel))
        merge = ops.sweep("attention.merge", "transpose", 0.0, phase, extra=3 * cp * merged, launches=3 * cp)
        return replace(exchange("kv", "ring", cp * size), beside=blocks, beside_share=1 - 1 / cp), merge

    if mode == "alltoall":
        inward = exchange("qkv", "all_to_all", queries + keys_values)
        outward = exchange("context", "all_to_all", output)
        forward, backward = (inward, *core.forward, outward), (outward, *core.backward, inward)
        return replace(core, forward=forward, backward=backward, saved=core.saved + output)
    if mode == "allgather":
        gather = exchange("kv", "all_gather", cp * keys_values)
        backward = (gather, *core.backward, exchange("kv", "reduce_scatter", cp * keys_values))
        working = core.working + 2 * cp * keys_values
        return replace(core, forward=(gather, *core.forward), backward=backward, working=working)
    forward = ring(core.forward, keys_values, output, "forward")
    backward = ring(core.backward, 2 * keys_values, queries + keys_values, "backward")  # with their gradients
    return replace(core, forward=forward, backward=backward, working=core.working + 4 * keys_values)
