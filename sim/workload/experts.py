"""A MoE block: router, dispatch, shared and routed experts, combine."""

from dataclasses import replace
from typing import NamedTuple

from sim.spec.model import Moe
from sim.spec.scenario import Scenario
from sim.spec.training import DTYPE_BYTES
from sim.workload.feed_forward import feed_forward
from sim.workload.kernel import Kernel
from sim.workload.operator import Collective, Group, HostSync, Operator, Pattern, Step, Traffic
from sim.workload.primitives import FP32, Primitives

FP8_BLOCK = 128  # elements that share one fp32 scale


class _Leg(NamedTuple):
    """A step of the rows' way to the experts, and the step that undoes it on the way back."""

    outward: Operator
    homeward: Operator


def deduplicates(scenario: Scenario) -> bool:
    """Whether a token travels once to each node and rank, rather than once to each expert."""
    return scenario.software.dispatcher in ("deepep", "hybridep") and not scenario.routing.pad


def mixture(ops: Primitives, moe: Moe) -> list[Operator]:
    scenario = ops.scenario
    ops = ops.within("moe")
    routed = Primitives(scenario, per_expert=True, modules=ops.modules)
    experts = feed_forward(routed, "experts", 1, moe.expert_hidden / scenario.layout.etp)
    outward, homeward = _dispatcher(ops, routed, moe)
    shared = []
    if moe.shared_hidden:
        width = moe.shared_hidden / scenario.layout.tp
        up, activation, down = feed_forward(ops.within("shared_experts"), "shared", ops.tokens, width)
        first, last = [up, activation], [down]
        if scenario.overlaps("shared_expert") and not scenario.overlaps("ep"):
            first, outward = _behind_exchange(first, outward)
            last, homeward = _behind_exchange(last, homeward)
        add = ops.elementwise("shared.add", "residual", scenario.local_tokens * scenario.model.hidden, (3, 3))
        shared = [*first, *last, add]
    return [*_router(ops, moe), *shared, *outward, *experts, *homeward]


def _router(ops: Primitives, moe: Moe) -> list[Operator]:
    tokens, hidden = ops.scenario.local_tokens, ops.scenario.model.hidden
    scores = tokens * moe.experts
    gate = ops.linear(
        "router", "router", tokens, hidden, moe.experts, high_precision=True, saved=scores * FP32
    )
    # Scores, the choice of groups, top-k, counts, and the drop to a capacity each pass over the scores.
    stages = 3 + (2 if moe.groups else 0) + (2 if ops.scenario.routing.capacity_factor else 0)
    choose = ops.sweep(
        "router.top_k", "router", 2 * scores * FP32, extra=2 * stages * scores * FP32, launches=2 * stages,
        vector_flops=scores * (8 + 2 * moe.top_k),
    )  # fmt: skip
    back = ops.sweep("router.top_k", "router", 3 * scores * FP32, "backward", launches=4)
    return [gate, ops.operator("router.top_k", (choose,), (back,), saved=scores * (FP32 + 1))]


def _dispatcher(ops: Primitives, routed: Primitives, moe: Moe) -> tuple[list[Operator], list[Operator]]:
    """The operators before the experts, and those after them."""
    scenario, layout, dispatcher = ops.scenario, ops.scenario.layout, ops.scenario.software.dispatcher
    hidden, tokens = scenario.model.hidden, scenario.local_tokens
    if dispatcher == "allgather":
        everyone = tokens * layout.ep * layout.etp
        gather = _exchange(ops, "moe", "experts", ("all_gather", "reduce_scatter"), rows=everyone)
        legs = [gather, _permutation(routed, "permute", 2 * hidden)]
    else:
        legs = [
            _exchange(ops, "moe", "ep", ("dispatch", "combine")),
            _exchange(ops, "experts", "etp", ("all_gather", "reduce_scatter")),
        ]
        if deduplicates(scenario):
            legs.append(_permutation(routed, "permute", 2 * hidden))
        else:
            legs.insert(0, _permutation(ops, "permute", tokens * (1 + moe.top_k) * hidden, launches=4))
            if scenario.local_experts > 1 and layout.ep * layout.etp > 1:
                # Rows arrive by sender, and experts want them by expert.
                legs.append(_permutation(routed, "sort", 2 * hidden))
    # The host sizes the experts' launches from the token counts, unless shapes are static.
    wait = () if _has_static_shapes(scenario) else (HostSync(),)
    arrival = routed.operator(
        "moe.arrival", wait, saved=hidden * ops.operand, working=2 * hidden * ops.element
    )
    outward = [leg.outward for leg in legs]
    outward.insert(0 if dispatcher == "hybridep" else 1, arrival)
    return outward, [leg.homeward for leg in reversed(legs)]


def _has_static_shapes(scenario: Scenario) -> bool:
    return scenario.routing.pad or scenario.software.cuda_graphs == "full"


def _exchange(
    ops: Primitives, name: str, group: Group, patterns: tuple[Pattern, Pattern], rows: int | None = None
) -> _Leg:
    """Each direction's backward pass is the other. Without `rows`, the sizes follow the expert loads."""
    scenario, layout, hidden = ops.scenario, ops.scenario.layout, ops.scenario.model.hidden
    if {"ep": layout.ep, "etp": layout.etp, "experts": layout.ep * layout.etp}[group] == 1:
        return _Leg(ops.operator(name), ops.operator(name))
    dtype = scenario.software.dispatch_dtype or scenario.training.activation_dtype
    scales = FP32 / FP8_BLOCK if dtype == "fp8" else 0
    traffic: Traffic = "tp" if group == "etp" else "ep"

    def collective(pattern: Pattern, row_bytes: float) -> Collective:
        size, static = row_bytes * (rows or 1), _has_static_shapes(scenario)
        return Collective(
            f"{name}.{pattern}", traffic, pattern, group, size, per_row=not rows, graphable=static
        )

    there = collective(patterns[0], hidden * (DTYPE_BYTES[dtype] + scales))
    back = collective(patterns[1], hidden * ops.element)
    return _Leg(ops.operator(there.name, (there,), (back,)), ops.operator(back.name, (back,), (there,)))


def _permutation(ops: Primitives, name: str, elements: float, launches: float = 2) -> _Leg:
    def one_way(way: str) -> Operator:
        return ops.elementwise(f"moe.{way}", "permute", elements, (1, 1), flops=1, launches=(launches, 1))

    return _Leg(one_way(name), one_way(f"un{name}"))


def _behind_exchange(shared: list[Operator], path: list[Operator]) -> tuple[list[Operator], list[Operator]]:
    """Move the shared experts' kernels beside the path's EP collective, in both passes."""
    at = next((i for i, op in enumerate(path) if _is_exchange(op.forward)), None)
    if at is None:
        return shared, path

    def hide(steps: tuple[Step, ...], hidden: list[Step]) -> tuple[Step, ...]:
        assert isinstance(steps[0], Collective)
        return (replace(steps[0], beside=tuple(step for step in hidden if isinstance(step, Kernel))),)

    def rest(steps: tuple[Step, ...]) -> tuple[Step, ...]:
        return tuple(step for step in steps if not isinstance(step, Kernel))

    forward = hide(path[at].forward, [step for op in shared for step in op.forward])
    backward = hide(path[at].backward, [step for op in reversed(shared) for step in op.backward])
    exchange = replace(path[at], forward=forward, backward=backward)
    # A shared expert that is recomputed by itself has no exchange to hide behind.
    left = [
        replace(op, forward=rest(op.forward), backward=rest(op.backward), alone=op.forward) for op in shared
    ]
    return left, [*path[:at], exchange, *path[at + 1 :]]


def _is_exchange(steps: tuple[Step, ...]) -> bool:
    return any(isinstance(step, Collective) and step.traffic == "ep" for step in steps)
