"""A MoE block: router, dispatch, shared and routed experts, combine."""

from dataclasses import replace

from sim.spec.model import Moe
from sim.spec.scenario import Scenario
from sim.spec.training import DTYPE_BYTES
from sim.workload.feed_forward import feed_forward
from sim.workload.kernel import Kernel
from sim.workload.operator import Collective, Group, HostSync, Operator, Pattern, Step, Traffic
from sim.workload.primitives import Primitives

FP32 = 4
FP8_BLOCK = 128  # elements that share one fp32 scale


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
        shared = feed_forward(ops.within("shared_experts"), "shared", ops.tokens, width)
        shared.append(
            ops.elementwise("shared.add", "residual", scenario.local_tokens * scenario.model.hidden, (3, 3))
        )
        if scenario.overlaps("shared_expert") and not scenario.overlaps("ep"):
            shared[:2], outward = _behind_exchange(shared[:2], outward)
            shared[2:3], homeward = _behind_exchange(shared[2:3], homeward)
    return [*_router(ops, moe), *shared, *outward, *experts, *homeward]


def _router(ops: Primitives, moe: Moe) -> list[Operator]:
    tokens, hidden = ops.scenario.local_tokens, ops.scenario.model.hidden
    scores = tokens * moe.experts
    gate = ops.linear(
        "router", "router", tokens, hidden, moe.experts, high_precision=True, saved=scores * FP32
    )
    # Scores, the choice of groups, top-k, counts, and the drop to a capacity each pass over the scores.
    stages = 3 + 2 * bool(moe.groups) + 2 * bool(ops.scenario.routing.capacity_factor)
    choose = ops.sweep(
        "router.top_k", "router", 2 * scores * FP32, extra=2 * stages * scores * FP32, launches=2 * stages,
        vector_flops=scores * (8 + 2 * moe.top_k),
    )  # fmt: skip
    back = ops.sweep("router.top_k", "router", 3 * scores * FP32, "backward", launches=4)
    return [gate, ops.operator("router.top_k", (choose,), (back,), saved=scores * (FP32 + 1))]


def _dispatcher(ops: Primitives, routed: Primitives, moe: Moe) -> tuple[list[Operator], list[Operator]]:
    """The operators before the experts, and those after them."""
    scenario, layout, software = ops.scenario, ops.scenario.layout, ops.scenario.software
    hidden, tokens = scenario.model.hidden, scenario.local_tokens
    row = hidden * ops.element
    dtype = software.dispatch_dtype or scenario.training.activation_dtype
    sent_row = hidden * (DTYPE_BYTES[dtype] + (FP32 / FP8_BLOCK if dtype == "fp8" else 0))
    static = scenario.routing.pad or software.cuda_graphs == "full"

    def exchange(
        name: str, group: Group, there: Pattern, back: Pattern, rows: float | None
    ) -> list[Operator]:
        """Towards the experts and back; each direction's backward pass is the other."""
        if {"ep": layout.ep, "etp": layout.etp, "experts": layout.ep * layout.etp}[group] == 1:
            return [ops.operator(name)] * 2
        traffic: Traffic = "tp" if group == "etp" else "ep"
        go, come = (
            Collective(
                f"{name}.{pattern}",
                traffic,
                pattern,
                group,
                size * (rows or 1),
                rows is None,
                graphable=static,
            )
            for pattern, size in ((there, sent_row), (back, row))
        )
        return [ops.operator(go.name, (go,), (come,)), ops.operator(come.name, (come,), (go,))]

    def permutation(at: Primitives, name: str, elements: float, launches: float = 2) -> list[Operator]:
        return [
            at.elementwise(
                f"moe.{prefix}{name}", "permute", elements, (1, 1), flops=1, launches=(launches, 1)
            )
            for prefix in ("", "un")
        ]

    def local_sort(name: str, passes: float) -> list[Operator]:
        return permutation(routed, name, passes * hidden)

    shards = exchange("experts", "etp", "all_gather", "reduce_scatter", None)
    if software.dispatcher == "allgather":
        everyone = tokens * layout.ep * layout.etp
        pairs = [
            exchange("moe", "experts", "all_gather", "reduce_scatter", everyone),
            local_sort("permute", 2),
        ]
    elif deduplicates(scenario):
        pairs = [exchange("moe", "ep", "dispatch", "combine", None), shards, local_sort("permute", 2)]
    else:
        pairs = [permutation(ops, "permute", tokens * (1 + moe.top_k) * hidden, launches=4)]
        pairs += [exchange("moe", "ep", "dispatch", "combine", None), shards]
        if scenario.local_experts > 1 and layout.ep * layout.etp > 1:
            pairs.append(local_sort("sort", 2))  # rows arrive by sender, and experts want them by expert
    # The host sizes the experts' launches from the token counts, unless shapes are static.
    arrival = routed.operator(
        "moe.arrival", () if static else (HostSync(),), saved=hidden * ops.operand, working=2 * row
    )
    outward = [pair[0] for pair in pairs]
    outward.insert(0 if software.dispatcher == "hybridep" else 1, arrival)
    return outward, [pair[1] for pair in reversed(pairs)]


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
