"""The model as blocks, dealt out to pipeline stages."""

from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from sim.spec.scenario import Scenario
from sim.workload.attention import attention
from sim.workload.block import Block, assemble
from sim.workload.ends import embedding, head, next_token_input
from sim.workload.experts import mixture
from sim.workload.feed_forward import feed_forward
from sim.workload.operator import Operator
from sim.workload.primitives import Primitives


class Placed(NamedTuple):
    block: Block
    layer: int | None = None  # MTP layers are numbered after the last


Stage = tuple[Placed, ...]


def build_stages(scenario: Scenario) -> list[Stage]:
    model, ops = scenario.model, Primitives(scenario)
    block_of = cache(lambda moe, windowed: _layer(ops, moe, windowed))  # like layers share one block

    def layer(index: int) -> Placed:
        return Placed(block_of(model.is_moe(index), model.is_windowed(index)), index)

    edges = [0, *accumulate(scenario.stage_layers)]
    stages = [
        [layer(index) for index in range(first, stop)] for first, stop in zip(edges, edges[1:], strict=False)
    ]
    stages[0].insert(0, Placed(assemble("embedding", [[embedding(ops)]])))
    output = head(ops)
    norm_only = assemble(
        "head", [[op if op.name != "head" else replace(op, parameters=0.0) for op in output]]
    )
    for depth in range(model.mtp_layers):
        stages[-1] += [
            Placed(assemble("mtp", [next_token_input(ops)])),
            layer(model.layers + depth),
            Placed(norm_only),
        ]
    shares_table = model.tied_embeddings and not holds_second_table(scenario)
    stages[-1].append(Placed(norm_only if shares_table else assemble("head", [output])))
    return [tuple(stage) for stage in stages]


def holds_second_table(scenario: Scenario) -> bool:
    """Whether a tied head lives apart from the embedding, as a copy of it."""
    ends_meet = scenario.layout.pp == 1 or scenario.layout.schedule in ("zb-v", "dualpipe-v", "dualpipe")
    return scenario.model.tied_embeddings and not ends_meet


def _layer(ops: Primitives, moe: bool, windowed: bool) -> Block:
    scenario, model = ops.scenario, ops.scenario.model
    tokens = scenario.local_tokens
    stream = tokens * model.hidden * ops.element
    checkpoint = _checkpoint(ops, stream)
    ops = ops.within("full")
    if moe and model.moe:
        ffn = mixture(ops, model.moe)
    else:
        assert model.ffn_hidden
        ffn = feed_forward(ops.within("mlp"), "ffn", ops.tokens, model.ffn_hidden / scenario.layout.tp)
    first = _residual_branch(ops, "attention", attention(ops, windowed), ops.operand)
    second = _residual_branch(ops, "ffn", ffn, ops.element if moe else ops.operand)
    second.insert(0, ops.operator("ffn.input", saved=stream))
    name = ("moe" if moe else "dense") + (" windowed" if windowed else "")
    if scenario.training.recompute == "full":
        return assemble(name, [first + second, [checkpoint]], ["full"])
    return assemble(name, [[checkpoint], first, second], scenario.training.recomputed_modules)


def _checkpoint(ops: Primitives, stream: float) -> Operator:
    """The layer's input, which is always kept. ZeRO-R keeps a slice of it, and gathers it for recomputation."""
    layout = ops.scenario.layout
    if layout.partition_activations and not layout.sequence_parallel:
        return ops.operator(
            "input", (), ops.tp_collective("input", "all_gather", stream), saved=stream / layout.tp
        )
    return ops.operator("input", saved=stream)


def _residual_branch(ops: Primitives, name: str, body: list[Operator], kept_bytes: int) -> list[Operator]:
    model, tokens = ops.scenario.model, ops.scenario.local_tokens
    elements = tokens * model.hidden
    before = ops.within("layernorm").norm(f"{name}.norm", tokens, model.hidden, kept_bytes)
    after = (
        [ops.norm(f"{name}.post_norm", tokens, model.hidden, ops.element)]
        if model.norms_per_layer == 4
        else []
    )
    if model.dropout:
        mask = 1 / ops.element
        after.append(
            ops.elementwise(
                f"{name}.residual",
                "residual",
                elements,
                (3 + mask, 6 + mask),
                launches=(1, 3),
                saved=elements,
            )
        )
    else:
        after.append(ops.elementwise(f"{name}.residual", "residual", elements, (3, 3), flops=1))
    return [before, *body, *after]
