"""Multi-head and grouped-query attention."""

from sim.model.builder import Builder
from sim.model.core_attention import Heads, attend
from sim.model.linear import linear
from sim.model.operator import Operator
from sim.spec.model import LayerSpec


def attention(ops: Builder, layer: LayerSpec) -> list[Operator]:
    """The mixer's operators, from its norm to its output projection."""
    model, tp, tokens = ops.scenario.model, ops.scenario.layout.tp, ops.tokens
    width = (model.heads + 2 * model.kv_heads) * model.head_dim
    saved = tokens * width / tp * ops.element
    operators = [
        ops.pre_norm("attention", ops.operand),
        linear(
            ops, "attention.qkv", "projection", tokens, (model.hidden, width),
            split="column", bias=model.qkv_bias, saved=saved,
        ),
    ]  # fmt: skip
    if model.qk_norm:
        operators += [
            ops.norm(f"attention.{name}_norm", tokens * heads / tp, model.head_dim, ops.element)
            for name, heads in (("q", model.heads), ("k", model.kv_heads))
        ]
    if model.rotary:
        elements = tokens * (model.heads + model.kv_heads) / tp * model.head_dim
        operators.append(ops.elementwise("attention.rope", "rope", elements, (2, 2), launches=(2, 2)))
    # The gradients of Q, K and V are joined into one tensor.
    join = ops.vector_kernel("attention.qkv.join", "transpose", 0.0, "backward", extra=2 * saved)
    heads = Heads(model.heads / tp, max(1.0, model.kv_heads / tp), model.head_dim, model.head_dim)
    return [*operators, ops.operator(join.name, backward=(join,)), *attend(ops, heads, layer.window)]
