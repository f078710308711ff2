"""Attention: MHA, GQA and MLA; flash and naive; whole, windowed and split over the context."""

from dataclasses import replace

from sim.spec.model import Mla, Model
from sim.workload.kernel import FlashAttention, Gemm, Kernel, Phase
from sim.workload.operator import Collective, Operator, Pattern, Step
from sim.workload.primitives import Primitives

SOFTMAX_FLOPS = 5  # for each score
FP32 = 4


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


def attention(ops: Primitives, windowed: bool) -> list[Operator]:
    model = ops.scenario.model
    width = model.heads / ops.scenario.layout.tp * head_widths(model)[1]
    inputs = _latent_projections(ops, model.mla) if model.mla else _projections(ops)
    flash = ops.scenario.software.attention == "flash"
    # Flash attention's backward reads its output at full width, and the projection shares that copy.
    kept = ops.element if flash else ops.operand
    output = ops.linear(
        "attention.output", "projection", ops.tokens, width, model.hidden, split="row", bias=model.output_bias
    )
    context = ops.operator("attention.context", saved=ops.tokens * width * kept)
    return [*inputs, _core(ops.within("core_attn"), windowed), context, output]


def _projections(ops: Primitives) -> list[Operator]:
    model, tp, tokens = ops.scenario.model, ops.scenario.layout.tp, ops.tokens
    width = (model.heads + 2 * model.kv_heads) / tp * model.head_dim
    rotated = (model.heads + model.kv_heads) / tp  # heads of queries and keys
    saved = tokens * width * ops.element
    operators = [
        ops.linear(
            "attention.qkv",
            "projection",
            tokens,
            model.hidden,
            width,
            split="column",
            bias=model.qkv_bias,
            saved=saved,
        )
    ]
    if model.qk_norm:
        operators += [
            ops.norm(f"attention.{name}_norm", tokens * heads / tp, model.head_dim, ops.element)
            for name, heads in (("q", model.heads), ("k", model.kv_heads))
        ]
    if model.rotary:
        elements = tokens * rotated * model.head_dim
        operators.append(ops.elementwise("attention.rope", "rope", elements, (2, 2), launches=(2, 2)))
    # The gradients of Q, K and V are joined into one tensor.
    join = ops.sweep("attention.qkv.join", "transpose", 0.0, "backward", extra=2 * saved)
    return [*operators, ops.operator("attention.qkv.join", backward=(join,))]


def _latent_projections(ops: Primitives, mla: Mla) -> list[Operator]:
    model, tokens, local = ops.scenario.model, ops.tokens, ops.scenario.local_tokens
    heads = model.heads / ops.scenario.layout.tp
    qk_dim, v_dim = head_widths(model)
    operators = []
    for name, rank, beside in (("q", mla.q_lora_rank, 0), ("kv", mla.kv_lora_rank, mla.qk_rope_head_dim)):
        if rank:
            width, prefix = rank + beside, f"attention.{name}"
            saved = local * width * ops.element
            operators.append(
                ops.linear(f"{prefix}_down", "projection", local, model.hidden, width, saved=saved)
            )
            operators.append(ops.norm(f"{prefix}_norm", local, rank, ops.operand))
    up = ops.within("mla_up_proj")
    q_inputs, kv_width = mla.q_lora_rank or model.hidden, heads * (mla.qk_nope_head_dim + v_dim)
    # Rotating part of each head, and giving every head the shared key, writes Q, K and V again.
    assembled = tokens * heads * (2 * qk_dim + v_dim)
    return [
        *operators,
        up.linear("attention.q_up", "projection", tokens, q_inputs, heads * qk_dim, split="column"),
        up.linear("attention.kv_up", "projection", tokens, mla.kv_lora_rank, kv_width, split="column"),
        up.elementwise(
            "attention.rope",
            "rope",
            assembled,
            (2, 2),
            flops=1,
            launches=(3, 3),
            saved=assembled * ops.element,
        ),
    ]


def _core(ops: Primitives, windowed: bool) -> Operator:
    scenario, model = ops.scenario, ops.scenario.model
    heads = model.heads / scenario.layout.tp
    kv_heads = heads if model.mla else max(1.0, model.kv_heads / scenario.layout.tp)
    qk_dim, v_dim = head_widths(model)
    row = ops.tokens * ops.element
    queries, keys_values, output = (
        row * heads * qk_dim,
        row * kv_heads * (qk_dim + v_dim),
        row * heads * v_dim,
    )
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
    forward = Kernel("attention.core", "attention", moved, flops, softmax, shape=shape)
    # The queries' gradient is summed in fp32, between a kernel that clears it and one that converts it.
    summed = 2 * queries * FP32 / ops.element
    backward = Kernel(
        "attention.core",
        "attention",
        2 * moved,
        2 * flops,
        2 * softmax,
        summed,
        replace(shape, backward=True),
        3,
        "backward",
    )
    return ops.operator("attention.core", (forward,), (backward,), saved=ops.tokens * heads * FP32)


def _naive(ops: Primitives, heads: float) -> Operator:
    """The whole square, masked or not, goes through HBM."""
    scenario, training, size = ops.scenario, ops.scenario.training, ops.element
    qk_dim, v_dim = head_widths(scenario.model)
    batch, keys, queries = (
        training.micro_batch * heads,
        training.seq_len,
        training.seq_len / scenario.layout.cp,
    )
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
    return replace(
        core,
        forward=ring(core.forward, keys_values, output, "forward"),
        backward=ring(
            core.backward, 2 * keys_values, queries + keys_values, "backward"
        ),  # with their gradients
        working=core.working + 4 * keys_values,
    )
