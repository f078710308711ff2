"""Attention over the keys that an indexer chose: DeepSeek's on MLA, or MiniMax's on grouped queries."""

from sim.model.attention import grouped_heads, project_qkv
from sim.model.builder import Builder
from sim.model.core_attention import Heads, core_attention, project_output
from sim.model.indexer import choose_keys, index_projection
from sim.model.masks import Mask
from sim.model.mla import project_latents
from sim.model.operator import Operator
from sim.spec.model import LayerSpec


def sparse_attention(ops: Builder, layer: LayerSpec) -> list[Operator]:
    """The mixer's operators. A `sparse-shared` layer takes an earlier layer's choice of keys."""
    model, mla, indexer = ops.scenario.model, ops.scenario.model.mla, ops.scenario.model.indexer
    assert indexer
    if mla:  # absorbed: the up projection moves to the queries and the output, and all heads share one key
        heads = Heads(
            model.heads / ops.scenario.layout.tp,
            1,
            mla.kv_lora_rank + mla.qk_rope_head_dim,
            mla.kv_lora_rank,
            True,
        )
        operators, width = project_latents(ops, heads), mla.v_head_dim
    else:
        heads = grouped_heads(ops, layer)
        operators, width = project_qkv(ops, layer), heads.v_dim
    if layer.mixer == "sparse":
        queries = (mla and mla.q_lora_rank) or model.hidden, indexer.heads * indexer.head_dim
        keys = model.hidden, indexer.head_dim + indexer.heads * bool(mla)  # with a weight for each head
        operators += (
            index_projection(ops, "q", queries),
            index_projection(ops, "k", keys),
            ops.norm("indexer.norm", ops.tokens, 2 * indexer.head_dim, ops.element),
            choose_keys(ops, heads),
        )
    core = core_attention(ops, heads, Mask(indexer.top_k, gathers=True))
    return [*operators, *core, *project_output(ops, model.heads * width)]
