"""The two ends of a model: embedding, and head with loss."""

from dataclasses import replace

from sim.workload.operator import Operator
from sim.workload.primitives import FP32, Primitives

LOSS_FLOPS = 6  # for each logit


def embedding(ops: Primitives) -> Operator:
    scenario, model = ops.scenario, ops.scenario.model
    table = model.vocab / scenario.layout.tp * model.hidden
    size = ops.tokens * model.hidden * ops.element
    lookup = ops.sweep("embedding", "embedding", 2 * size, launches=4)
    # The gradient is built as a whole table, then added to the step's.
    dense_gradient = table * 2 * (ops.element + scenario.training.gradient_bytes)
    scatter = ops.sweep(
        "embedding.wgrad", "embedding", 2 * size, "backward", extra=dense_gradient, launches=6
    )
    sharded = scenario.layout.sequence_parallel
    forward = (lookup, *ops.tp_collective("embedding", "reduce_scatter" if sharded else "all_reduce", size))
    gather = ops.tp_collective("embedding", "all_gather", size) if sharded else ()
    backward = (*gather, replace(scatter, weight_gradient=True))
    return ops.operator(
        "embedding", forward, backward, parameters=table + model.position_embeddings * model.hidden
    )


def head(ops: Primitives) -> list[Operator]:
    scenario, model = ops.scenario, ops.scenario.model
    vocab = model.vocab / scenario.layout.tp
    logits = ops.tokens * vocab
    loss = ops.elementwise("loss", "loss", logits, (3, 2), flops=LOSS_FLOPS, launches=(4, 2))
    fused = "loss" in scenario.software.fused  # then the gradient overwrites the logits
    return [
        ops.operator("head.input", saved=scenario.local_tokens * model.hidden * ops.element),
        ops.norm("head.norm", scenario.local_tokens, model.hidden, ops.element),
        ops.linear("head", "head", ops.tokens, model.hidden, vocab, split="column", high_precision=True),
        replace(
            loss,
            forward=(*loss.forward, *ops.tp_collective("loss", "all_reduce", 3 * ops.tokens * FP32)),
            saved=logits * (ops.element if fused else FP32),
            working=logits * (0 if fused else ops.element),
        ),
    ]


def next_token_input(ops: Primitives, own_table: bool) -> list[Operator]:
    """An MTP layer starts from the next token's embedding, joined to the hidden state."""
    scenario, hidden = ops.scenario, ops.scenario.model.hidden
    tokens = scenario.local_tokens
    return [
        embedding(ops) if own_table else replace(embedding(ops), parameters=0.0),
        ops.operator("mtp.input", saved=2 * tokens * hidden * ops.element),
        ops.norm("mtp.norm", tokens, 2 * hidden, ops.operand),
        ops.linear(
            "mtp.projection",
            "projection",
            ops.tokens,
            2 * hidden,
            hidden / scenario.layout.tp,
            split="column",
        ),
    ]
