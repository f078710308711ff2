"""Multi-head and grouped-query attention."""

from sim.model.builder import Builder
from sim.model.core_attention import Heads, core_attention, project_output
from sim.model.linear import linear
from sim.model.masks import window_mask
from sim.model.mla import latent_attention
from sim.model.operator import Operator
from sim.spec.model import LayerSpec, Model


def attention(ops: Builder, layer: LayerSpec) -> list[Operator]:
    """The mixer's operators, from its norm to its output projection. A model with `mla` has that instead."""
    if ops.scenario.model.mla:
        return latent_attention(ops, layer)
    heads = grouped_heads(ops, layer)
    core = core_attention(ops, heads, window_mask(layer.window))
    return [*project_qkv(ops, layer), *core, *project_output(ops, ops.scenario.model.heads * heads.v_dim)]


def grouped_heads(ops: Builder, layer: LayerSpec) -> Heads:
    """The layer's heads on one TP rank."""
    (kv_heads, dim, _), tp = _sizes(ops.scenario.model, layer), ops.scenario.layout.tp
    return Heads(ops.scenario.model.heads / tp, max(1.0, kv_heads / tp), dim, dim)


def project_qkv(ops: Builder, layer: LayerSpec) -> list[Operator]:
    """From the norm to the rotated queries, keys and values. Any gate comes from the queries' GEMM."""
    model, tp, tokens = ops.scenario.model, ops.scenario.layout.tp, ops.tokens
    kv_heads, dim, has_values = _sizes(model, layer)
    outputs = {"q_proj": model.heads * dim * (1 + model.attention_gate), "k_proj": kv_heads * dim}
    outputs |= {"v_proj": kv_heads * dim} if has_values else {}
    width = sum(outputs.values())
    operators = [
        ops.pre_norm("attention", ops.operand),
        linear(
            ops, "attention.qkv", "projection", tokens, (model.hidden, width), split="column",
            bias=model.qkv_bias, saved=tokens * width / tp * ops.attention_format.bytes, outputs=outputs,
        ),
    ]  # fmt: skip
    if model.qk_norm:
        operators += [
            ops.norm(f"attention.{name}_norm", tokens * heads / tp, dim, ops.element)
            for name, heads in (("q", model.heads), ("k", kv_heads))
        ]
    if model.rotary:
        elements = tokens * (model.heads + kv_heads) / tp * dim
        operators.append(ops.elementwise("attention.rope", "rope", elements, (2, 2), launches=(2, 2)))
    # The gradients of Q, K and V are joined into one tensor.
    joined = 2 * tokens * width / tp * ops.element
    join = ops.vector_kernel("attention.qkv.join", "transpose", 0.0, "backward", extra=joined)
    return [*operators, ops.operator(join.name, backward=(join,))]


def _sizes(model: Model, layer: LayerSpec) -> tuple[int, int, bool]:
    """The KV heads, their width, and whether there is a value matrix."""
    if layer.window or not (full := model.window):
        return model.kv_heads, model.head_dim, True
    return (
        full.full_kv_heads or model.kv_heads,
        full.full_head_dim or model.head_dim,
        not full.full_keys_as_values,
    )
