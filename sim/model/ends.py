"""The two ends of a model: the embedding, and the head with the loss."""

from dataclasses import replace
from typing import NamedTuple

from sim.model.builder import Builder
from sim.model.hyper_connections import collapse_for_head
from sim.model.linear import linear
from sim.model.operator import Operator
from sim.model.parameters import Parameter
from sim.spec.number_formats import FP32

LOSS_FLOPS = 6  # for each logit


class LossMemory(NamedTuple):
    """The copies of the logits that a cross entropy holds: each as (in the activations' format, in fp32)."""

    saved: tuple[int, int]
    working: tuple[int, int]  # at its fullest moment, beside those that are saved


LOSSES = {
    "unfused": LossMemory((0, 1), (1, 0)),  # Megatron's, which works in place on an fp32 copy
    "eager": LossMemory((1, 0), (3, 0)),  # PyTorch's: the model's output, and two gradients
    "eager-fp32": LossMemory((0, 1), (0, 2)),  # the same on `logits.float()`, with the output freed
    "native": LossMemory((0, 1), (1, 1)),  # Megatron's compiled one, which works out of place
    "te": LossMemory((1, 0), (0, 0)),  # TransformerEngine's, whose gradient overwrites the logits
    "compiled": LossMemory((1, 0), (1, 0)),
    "chunked": LossMemory((0, 0), (1, 2)),  # for one chunk of the tokens at a time
}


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
        Parameter((model.vocab, model.hidden), number, scenario.layout.tp, by_token=True),
        Parameter((model.position_embeddings, model.hidden), number, by_token=True),
    )
    backward = (*gather, replace(scatter, weight_gradient=True))
    return ops.operator("embedding", forward, backward, parameters=tables)


def head(ops: Builder, own_weight: bool) -> list[Operator]:
    """The final norm, the output layer and the loss. Without `own_weight` it reads another block's."""
    scenario, model = ops.scenario, ops.scenario.model
    logits, shape = ops.tokens * model.vocab / scenario.layout.tp, (model.hidden, model.vocab)
    output = linear(
        ops,
        "head",
        "head",
        ops.tokens,
        shape,
        split="column",
        high_precision=True,
    )
    weight = replace(output.parameters[0], by_token=True)
    loss = ops.elementwise("loss", "loss", logits, (3, 2), flops=LOSS_FLOPS, launches=(4, 2))
    held = LOSSES[scenario.software.loss_kind]
    chunks = scenario.software.loss_chunks if scenario.software.loss_kind == "chunked" else 1
    saved, working = (logits * (narrow * ops.element + wide * FP32.bytes) / chunks for narrow, wide in held)
    return [
        *collapse_for_head(ops),
        ops.operator("head.input", saved=scenario.local_tokens * model.hidden * ops.element),
        ops.norm("head.norm", scenario.local_tokens, model.hidden, ops.element),
        replace(output, parameters=(weight,) * own_weight, working=output.working / chunks),
        replace(
            loss,
            forward=(*loss.forward, *ops.tp_collective("loss", "all_reduce", 3 * ops.tokens * FP32.bytes)),
            saved=saved,
            working=working,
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
