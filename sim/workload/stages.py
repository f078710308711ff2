"""The model as blocks, dealt out to pipeline stages."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise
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
    stages = [[layer(index) for index in range(first, stop)] for first, stop in pairwise(edges)]
    stages[0].insert(0, Placed(assemble("embedding", [[embedding(ops)]])))
    stages[-1] += _output_blocks(ops, layer)
    if scatters_sends(scenario):
        gather = ops.tp_collective("pipeline", "all_gather", boundary_bytes(scenario) * scenario.layout.tp)
        ahead = assemble("receive", [[ops.operator("receive", forward=gather)]])
        back = assemble("receive", [[ops.operator("receive", backward=gather)]])
        for earlier, later in pairwise(stages):
            earlier.append(Placed(back))
            later.insert(0, Placed(ahead))
    return [tuple(stage) for stage in stages]


def _output_blocks(ops: Primitives, layer: Callable[[int], Placed]) -> list[Placed]:
    """What follows the model's layers: each MTP layer with its pass through the head, then the head."""
    model, apart, output = ops.scenario.model, ends_apart(ops.scenario), head(ops)
    weightless = [replace(op, parameters=0.0) if op.name == "head" else op for op in output]
    borrowed_head = assemble("head", [weightless])
    blocks = []
    for depth in range(model.mtp_layers):
        own_table = apart and depth == 0 and not model.tied_embeddings
        joined = assemble("mtp", [next_token_input(ops, own_table)])
        blocks += [Placed(joined), layer(model.layers + depth), Placed(borrowed_head)]
    shares_table = model.tied_embeddings and not apart
    return [*blocks, Placed(borrowed_head if shares_table else assemble("head", [output]))]


def scatters_sends(scenario: Scenario) -> bool:
    return scenario.software.scatter_pipeline_sends and scenario.layout.tp > scenario.layout.sequence_shards


def boundary_bytes(scenario: Scenario) -> float:
    """What each rank sends to the next stage for one micro-batch."""
    whole = scenario.local_tokens * scenario.model.hidden * scenario.training.element_bytes
    return whole / scenario.layout.tp if scatters_sends(scenario) else whole


def ends_apart(scenario: Scenario) -> bool:
    """Whether the last stage is on another rank than the embedding, and needs a copy to use it."""
    if order := scenario.inputs.order:
        ends = {"0", str(scenario.layout.stages - 1)}
        return not any(ends <= {cell.partition("F")[0] for cell in row} for row in order)
    return scenario.layout.pp > 1 and scenario.layout.schedule not in ("zb-v", "dualpipe-v", "dualpipe")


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
    """The layer's input is always kept. ZeRO-R keeps a slice of it, and gathers it to recompute."""
    layout = ops.scenario.layout
    if layout.partition_activations and not layout.sequence_parallel:
        return ops.operator(
            "input", (), ops.tp_collective("input", "all_gather", stream), saved=stream / layout.tp
        )
    return ops.operator("input", saved=stream)


def _residual_branch(ops: Primitives, name: str, body: list[Operator], kept_bytes: int) -> list[Operator]:
    model, tokens = ops.scenario.model, ops.scenario.local_tokens
    elements = tokens * model.hidden
    operators = [ops.within("layernorm").norm(f"{name}.norm", tokens, model.hidden, kept_bytes), *body]
    if model.norms_per_layer == 4:
        operators.append(ops.norm(f"{name}.post_norm", tokens, model.hidden, ops.element))
    if model.dropout:
        mask = 1 / ops.element  # of one byte
        passes = (3 + mask, 6 + mask)
        add = ops.elementwise(
            f"{name}.residual", "residual", elements, passes, launches=(1, 3), saved=elements
        )
    else:
        add = ops.elementwise(f"{name}.residual", "residual", elements, (3, 3), flops=1)
    return [*operators, add]
