"""A transformer layer: attention and an FFN or experts, each on a residual branch."""

from sim.workload.attention import attention
from sim.workload.block import Block, assemble
from sim.workload.experts import mixture
from sim.workload.feed_forward import feed_forward
from sim.workload.operator import Operator
from sim.workload.primitives import Primitives


def layer_block(ops: Primitives, moe: bool, windowed: bool) -> Block:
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
