"""A plain or gated MLP: a dense FFN, the shared experts, or one routed expert."""

from sim.model.builder import Builder
from sim.model.linear import linear
from sim.model.operator import Operator
from sim.spec.model import LayerSpec

ACTIVATION_FLOPS = 8  # for each element


def dense_ffn(ops: Builder, layer: LayerSpec) -> list[Operator]:
    """The FFN's operators, from its norm to its down projection."""
    width = ops.scenario.model.ffn_hidden
    assert width
    return [ops.pre_norm("ffn", ops.operand), *mlp(ops.within("mlp"), "ffn", ops.tokens, width)]


def mlp(ops: Builder, name: str, rows: float, width: int) -> list[Operator]:
    """The up projection, activation and down projection of [rows, hidden], with `width` columns in all."""
    model, layout, routed = ops.scenario.model, ops.scenario.layout, ops.quantity
    branches, elements = 2 if model.gated else 1, rows * width / (layout.etp if routed else layout.tp)
    software = ops.scenario.software
    saved = branches * elements * (ops.operand if routed and software.fp8_activation_input else ops.element)
    # An unfused gate also saves its activated branch, for the product's backward pass.
    activated = elements * ops.element * (model.gated and not software.fuses("activation"))
    hidden = model.expert_width if routed else model.hidden
    up, down = (hidden, branches * width), (width, hidden)
    first = {"moe_act": up[1]} if routed else dict.fromkeys(("gate_proj", "up_proj")[-branches:], width)
    last = {"mlp_output": hidden} if "mlp_output" in ops.held else None
    return [
        linear(
            ops, f"{name}.up", name, rows, up, split="column", bias=model.ffn_bias, saved=saved, outputs=first
        ),
        (ops.within("moe_act") if routed else ops).elementwise(
            f"{name}.activation",
            "activation",
            elements,
            (branches + 1, 2 * branches + 1),
            flops=ACTIVATION_FLOPS,
            saved=elements * ops.operand + activated,
        ),
        linear(ops, f"{name}.down", name, rows, down, split="row", bias=model.ffn_bias, outputs=last),
    ]
