"""The gated delta net of Qwen3-Next and Qwen3.5."""

from sim.model.builder import Builder
from sim.model.linear_mixer import Scan, in_projection, scan_operators
from sim.model.operator import Operator
from sim.spec.model import LayerSpec


def gated_delta_net(ops: Builder, layer: LayerSpec) -> list[Operator]:
    """The mixer's operators, from its norm to its output projection."""
    net = ops.scenario.model.delta_net
    assert net
    keys, values = net.key_heads * net.key_dim, net.value_heads * net.value_dim
    scan = Scan(
        "delta_net",
        inputs=2 * (keys + values + net.value_heads),  # Q and K, V and its gate, and two scalars a head
        convolved=2 * keys + values,
        conv=net.conv,
        values=values,
        norm=net.value_dim,
        scalars=2 * net.value_heads,
        flops=8 * values * net.key_dim,
        chunk=64,
        vector_rate=1.25,
        traffic=22,
    )
    return [
        ops.pre_norm(scan.name, ops.operand),
        in_projection(ops, scan.name, scan.inputs),
        *scan_operators(ops, scan),
    ]
