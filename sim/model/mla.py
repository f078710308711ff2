"""Multi-head latent attention, as in DeepSeek-V2."""

from sim.model.builder import Builder
from sim.model.core_attention import Heads, attend
from sim.model.linear import linear
from sim.model.operator import Operator
from sim.spec.model import LayerSpec


def latent_attention(ops: Builder, layer: LayerSpec) -> list[Operator]:
    """The mixer's operators, from its norm to its output projection."""
    model, mla, local = ops.scenario.model, ops.scenario.model.mla, ops.scenario.local_tokens
    assert mla
    operators = [ops.pre_norm("attention", ops.operand)]
    for name, rank, rotary in (("q", mla.q_lora_rank, 0), ("kv", mla.kv_lora_rank, mla.qk_rope_head_dim)):
        if rank:
            shape, saved = (model.hidden, rank + rotary), local * (rank + rotary) * ops.element
            operators.append(linear(ops, f"attention.{name}_down", "projection", local, shape, saved=saved))
            operators.append(ops.norm(f"attention.{name}_norm", local, rank, ops.operand))
    count, up = model.heads / ops.scenario.layout.tp, ops.within("mla_up_proj")
    heads = Heads(count, count, mla.qk_nope_head_dim + mla.qk_rope_head_dim, mla.v_head_dim)
    shapes = {
        "attention.q_up": (mla.q_lora_rank or model.hidden, model.heads * heads.qk_dim),
        "attention.kv_up": (mla.kv_lora_rank, model.heads * (mla.qk_nope_head_dim + heads.v_dim)),
    }
    operators += (linear(up, name, "projection", ops.tokens, shapes[name], split="column") for name in shapes)
    # Rotating part of each head, and giving every head the shared key, writes Q, K and V again.
    written = ops.tokens * count * (2 * heads.qk_dim + heads.v_dim)
    rope = up.elementwise(
        "attention.rope", "rope", written, (2, 2), flops=1, launches=(3, 3), saved=written * ops.element
    )
    return [*operators, rope, *attend(ops, heads, layer.window)]
