"""Attention's projections around its core: MHA, GQA and MLA."""

from sim.spec.model import Mla
from sim.workload.attention_core import attention_core, head_widths
from sim.workload.operator import Operator
from sim.workload.primitives import Primitives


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
    return [*inputs, attention_core(ops.within("core_attn"), windowed), context, output]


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
