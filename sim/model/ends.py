"""The two ends of a model: the embedding, and the head with the loss."""

from dataclasses import replace

from sim.model.builder import Builder
from sim.model.linear import linear
from sim.model.operator import Operator
from sim.model.parameters import Parameter
from sim.spec.number_formats import FP32

LOSS_FLOPS = 6  # for each logit


def embedding(ops: Builder) -> Operator:
    """The lookup in a table that is split over TP by vocabulary, with any learned positions."""
    scenario, model, number = ops.scenario, ops.scenario.model, ops.scenario.training.activation_format
    size = ops.tokens * model.hidden * ops.element
    lookup = ops.vector_kernel("embedding", "embedding", 2 * size, launches=4)
    # The gradient is built as a whole table, then added to the step's.
    table = model.vocab / scenario.layout.tp * model.hidden
    extra = table * 2 * (ops.element + scenario.training.gradient_bytes)
    scatter = ops.vector_kernel("embedding.wgrad", "embedding", 2 * size, "backward", extra=extra, launches=6)
    sharded = scenario.layout.sequence_parallel
    forward = (lookup, *ops.tp_collective("embedding", "reduce_scatter" if sharded else "all_reduce", size))
    gather = ops.tp_collective("embedding", "all_gather", size) if sharded else ()
    tables = (
        Parameter((model.vocab, model.hidden), number, scenario.layout.tp),
        Parameter((model.position_embeddings, model.hidden), number),
    )
    backward = (*gather, replace(scatter, weight_gradient=True))
    return ops.operator("embedding", forward, backward, parameters=tables)


def head(ops: Builder, own_weight: bool) -> list[Operator]:
    """The final norm, the output layer and the loss. Without `own_weight` it reads another block's."""
    scenario, model = ops.scenario, ops.scenario.model
    logits, shape = ops.tokens * model.vocab / scenario.layout.tp, (model.hidden, model.vocab)
    output = linear(ops, "head", "head", ops.tokens, shape, split="column", high_precision=True)
    loss = ops.elementwise("loss", "loss", logits, (3, 2), flops=LOSS_FLOPS, launches=(4, 2))
    fused = "loss" in scenario.software.fused  # then the gradient overwrites the logits
    return [
        ops.operator("head.input", saved=scenario.local_tokens * model.hidden * ops.element),
        ops.norm("head.norm", scenario.local_tokens, model.hidden, ops.element),
        output if own_weight else replace(output, parameters=()),
        replace(
            loss,
            forward=(*loss.forward, *ops.tp_collective("loss", "all_reduce", 3 * ops.tokens * FP32.bytes)),
            saved=logits * (ops.element if fused else FP32.bytes),
            working=logits * (0 if fused else ops.element),
        ),
    ]


def mtp_input(ops: Builder, own_table: bool) -> list[Operator]:
    """The start of an MTP layer: the next token's embedding, joined to the hidden state."""
    tokens, hidden = ops.scenario.local_tokens, ops.scenario.model.hidden
    return [
        embedding(ops) if own_table else replace(embedding(ops), parameters=()),
        ops.operator("mtp.input", saved=2 * tokens * hidden * ops.element),
        ops.norm("mtp.norm", tokens, 2 * hidden, ops.operand),
        linear(ops, "mtp.projection", "projection", ops.tokens, (2 * hidden, hidden), split="column"),
    ]
