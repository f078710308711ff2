"""The indexer of sparse attention, which scores every key and chooses the best."""

from dataclasses import replace

from sim.hardware.index_scores import IndexScores
from sim.hardware.kernel import Kernel
from sim.model.builder import Builder
from sim.model.core_attention import Heads
from sim.model.linear import linear
from sim.model.masks import Mask, for_each_key, mean_keys
from sim.model.operator import Collective, Operator
from sim.spec.number_formats import FP8, FP32

TOP_K_PASSES = 4  # of a radix selection over the scores
QUERIES_AT_ONCE = 4096  # whose scores are held


def index_projection(ops: Builder, name: str, shape: tuple[int, int]) -> Operator:
    """One of the indexer's GEMMs. It is replicated over TP, and its input is detached."""
    saved = ops.tokens * shape[1] * ops.element
    return linear(ops, f"indexer.{name}", "projection", ops.tokens, shape, saved=saved, detached=True)


def choose_keys(ops: Builder, main: Heads, ratio: int = 1) -> Operator:
    """Scores and top-k; and backward, a KL loss against the `main` heads' scores on the chosen keys."""
    scenario, indexer, tokens = ops.scenario, ops.scenario.model.indexer, ops.tokens
    assert indexer
    training, cp = scenario.training, scenario.layout.cp
    every, chosen = Mask(ratio=ratio, gathers=True), Mask(indexer.top_k, ratio=ratio, gathers=True)
    flops, score = 2 * indexer.heads * indexer.head_dim, tokens * FP32.bytes / indexer.block  # for each key
    keys = tokens * cp / ratio * indexer.head_dim * ops.element
    read = tokens * indexer.heads * indexer.head_dim * ops.element + keys
    in_fp8 = training.gemm_format.quantized_from and scenario.cluster.device.flops.fp8
    shape = IndexScores(tokens * flops, FP8 if in_fp8 else training.activation_format)
    scores = Kernel("indexer.scores", "indexer", score, shape.flops, shape=shape, weight_bytes=read)
    top_k = Kernel("indexer.top_k", "indexer", score, extra_bytes=(TOP_K_PASSES - 1) * score)
    shape = IndexScores(tokens * (3 * flops + 2 * main.queries * main.qk_dim), training.activation_format)
    loss = replace(scores, name="indexer.loss", flops=shape.flops, shape=shape, launches=4, phase="backward")
    gather = Collective("indexer.keys.all_gather", "cp", "all_gather", "cp", keys)
    scatter = replace(gather, name="indexer.keys.reduce_scatter", pattern="reduce_scatter")
    return ops.operator(
        "indexer",
        (*[gather] * (cp > 1), *(for_each_key(scenario, every, each) for each in (scores, top_k))),
        (for_each_key(scenario, chosen, loss), *[scatter] * (cp > 1)),
        saved=score * min(indexer.top_k, training.seq_len / ratio),  # the indices
        working=score * min(1, QUERIES_AT_ONCE / tokens) * training.seq_len / ratio,
        # MFU takes three times this, but only the chosen keys have a backward pass.
        model_flops=flops * (mean_keys(scenario, every) + 2 * mean_keys(scenario, chosen)) / 3,
    )
