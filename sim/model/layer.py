"""A transformer layer: a mixer and an FFN, each on a residual branch."""

from collections.abc import Callable

from sim.model.attention import attention
from sim.model.block import Block, assemble
from sim.model.builder import Builder
from sim.model.cuda_graphs import captured_modules, in_graph
from sim.model.mla import latent_attention
from sim.model.mlp import dense_ffn
from sim.model.moe import moe_ffn
from sim.model.operator import Operator
from sim.spec.model import LayerSpec

Branch = Callable[[Builder, LayerSpec], list[Operator]]
MIXERS: dict[str, Branch] = {"attention": attention, "mla": latent_attention}
FFNS: dict[str, Branch] = {"mlp": dense_ffn, "moe": moe_ffn}


def layer_block(ops: Builder, layer: LayerSpec) -> Block:
    """The block of one kind of layer, with the scenario's recomputation."""
    scenario = ops.scenario
    hidden_states = scenario.local_tokens * scenario.model.hidden * ops.element
    inputs = [_checkpoint(ops, hidden_states)]
    if captured_modules(scenario):  # a graph reads a copy of its input, at a fixed address
        inputs.append(ops.operator("graph.input", saved=hidden_states))
    ops = ops.within("full")
    first = in_graph(scenario, "attn", [*MIXERS[layer.mixer](ops, layer), *_residual(ops, "attention")])
    ffn_input = ops.operator("ffn.input", saved=hidden_states)
    second = in_graph(scenario, layer.ffn, [ffn_input, *FFNS[layer.ffn](ops, layer), *_residual(ops, "ffn")])
    if scenario.training.recompute == "full":
        return assemble([first + second, inputs], ["full"])
    return assemble([inputs, first, second], scenario.training.recomputed_modules)


def _checkpoint(ops: Builder, size: float) -> Operator:
    """The layer's input is always kept. ZeRO-R keeps a slice of it, and gathers it to recompute."""
    layout = ops.scenario.layout
    if layout.partition_activations and not layout.sequence_parallel:
        return ops.operator(
            "input", (), ops.tp_collective("input", "all_gather", size), saved=size / layout.tp
        )
    return ops.operator("input", saved=size)


def _residual(ops: Builder, name: str) -> list[Operator]:
    """The end of a branch: any second norm, then dropout and the sum."""
    model, tokens = ops.scenario.model, ops.scenario.local_tokens
    elements, label = tokens * model.hidden, f"{name}.residual"
    if model.dropout:
        mask = 1 / ops.element  # of one byte
        add = ops.elementwise(
            label, "residual", elements, (3 + mask, 6 + mask), launches=(1, 3), saved=elements
        )
    else:
        add = ops.elementwise(label, "residual", elements, (3, 3), flops=1)
    if model.norms_per_layer == 4:
        return [ops.norm(f"{name}.post_norm", tokens, model.hidden, ops.element), add]
    return [add]
