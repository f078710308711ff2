"""DeepSeek-V4's attention: a window of single keys, and pooled keys beyond it."""

from dataclasses import replace

from sim.model.builder import Builder
from sim.model.core_attention import Heads, core_attention, project_output
from sim.model.indexer import choose_keys, index_projection
from sim.model.linear import linear
from sim.model.masks import Mask
from sim.model.operator import Operator
from sim.model.parameters import Parameter
from sim.spec.mixers import INDEXED_RATIO
from sim.spec.model import LayerSpec


def compressed_attention(ops: Builder, layer: LayerSpec) -> list[Operator]:
    """The mixer's operators, from its norm to its grouped output projection."""
    scenario, model, sizes = ops.scenario, ops.scenario.model, ops.scenario.model.compressed
    assert sizes
    local, tp, dim, up = scenario.local_tokens, scenario.layout.tp, model.head_dim, ops.within("mla_up_proj")
    width, down, low_rank = model.heads * dim, sizes.q_lora_rank + dim, sizes.o_groups * sizes.o_lora_rank
    queries = ops.tokens * width / tp
    heads = Heads(model.heads / tp, (1 + (layer.ratio and 1 / layer.ratio)) / 2, dim, dim, True)  # K is V
    operators = [
        ops.pre_norm("attention", ops.operand),
        linear(
            ops, "attention.down", "projection", local, (model.hidden, down), saved=local * down * ops.element
        ),
        ops.norm("attention.latent_norm", local, down, ops.operand),
        linear(
            up,
            "attention.q_up",
            "projection",
            ops.tokens,
            (sizes.q_lora_rank, width),
            split="column",
            outputs={"q_proj": width},
        ),
        up.elementwise(
            "attention.rope", "rope", queries, (2, 3), launches=(3, 3), saved=queries * ops.element
        ),
    ]
    mask = Mask(ratio=layer.ratio, window=sizes.window) if layer.ratio else Mask(sizes.window)
    if layer.ratio:
        operators += _pool(ops, "compressor", dim, layer.ratio)
    if layer.ratio == INDEXED_RATIO:
        indexer = model.indexer
        assert indexer
        mask = mask._replace(most=indexer.top_k)
        operators += (
            *_pool(ops, "indexer.compressor", indexer.head_dim, layer.ratio),
            index_projection(ops, "q", (sizes.q_lora_rank, indexer.heads * indexer.head_dim)),
            index_projection(ops, "weights", (model.hidden, indexer.heads)),
            choose_keys(ops, heads, layer.ratio),
        )
    grouped, saved = (width // sizes.o_groups, low_rank), ops.tokens * low_rank / tp * ops.operand
    return [
        *operators,
        *core_attention(ops, heads, mask._replace(gathers=True)),
        linear(ops, "attention.output_down", "projection", ops.tokens, grouped, split="heads", saved=saved),
        *project_output(ops, low_rank),
    ]


def _pool(ops: Builder, name: str, dim: int, ratio: int) -> list[Operator]:
    """A key and a gate for each token, then their weighted sum over each pool. Indexed pools overlap."""
    local, width = ops.scenario.local_tokens, dim * (2 if ratio == INDEXED_RATIO else 1)
    shape, bias = (
        (ops.scenario.model.hidden, 2 * width),
        Parameter((ratio * width,), ops.scenario.training.activation_format),
    )
    return [
        linear(ops, name, "projection", local, shape, saved=local * 2 * width * ops.element),
        replace(
            ops.elementwise(f"{name}.pool", "softmax", local * width, (2, 4), launches=(2, 3)),
            parameters=(bias,),
        ),
        ops.norm(f"{name}.norm", local / ratio, dim, ops.element),
    ]
