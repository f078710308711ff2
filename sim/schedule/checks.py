"""An order is checked for completeness and deadlock before any cost is known."""

from itertools import product

from sim.orders.action import Order, Pass, input_of, output_of, show
from sim.spec.errors import ScenarioError


def check_order(order: Order, ranks: int, stages: int, micro_batches: int) -> None:
    if len(order) != ranks:
        raise _refusal(f"it has {len(order)} rows for pp = {ranks}; give one row for each rank")
    _check_complete(order, stages, micro_batches)
    _check_runs(order, stages)


def _check_complete(order: Order, stages: int, micro_batches: int) -> None:
    found: dict[tuple[int, int], tuple[int, str]] = {}
    for rank, actions in enumerate(order):
        if not actions:
            raise _refusal(f"rank {rank} has nothing to do")
        for each in (each for action in actions for each in action):
            if each.stage >= stages or each.micro_batch >= micro_batches:
                raise _refusal(
                    f"{each} is outside the {stages} stages (pp x vpp) and {micro_batches} micro-batches"
                )
            holder, kinds = found.get((each.stage, each.micro_batch), (rank, ""))
            if holder != rank:
                raise _refusal(f"{each} is on rank {rank}, but its other passes are on rank {holder}")
            found[each.stage, each.micro_batch] = rank, kinds + each.kind
    for stage, batch in product(range(stages), range(micro_batches)):
        if (kinds := found.get((stage, batch), (0, ""))[1]) not in ("FB", "FIW"):
            has = ", ".join(kinds) or "nothing"
            raise _refusal(f"stage {stage}, micro-batch {batch} needs F then B, or F, I, W; it has {has}")


def _check_runs(order: Order, stages: int) -> None:
    done: set[Pass | None] = {None}
    reached = [0] * len(order)
    waiting: dict[Pass | None, list[int]] = {}
    ready = list(range(len(order)))
    while ready:
        rank = ready.pop()
        while reached[rank] < len(order[rank]):
            action = order[rank][reached[rank]]
            if absent := [needed for each in action if (needed := input_of(each, stages)) not in done]:
                waiting.setdefault(absent[0], []).append(rank)
                break
            for output in map(output_of, action):
                done.add(output)
                ready += waiting.pop(output, ())
            reached[rank] += 1
    if waiting:
        stuck = sorted((rank, str(needed)) for needed, ranks in waiting.items() for rank in ranks)
        waits = [
            f"rank {rank} at {show(order[rank][reached[rank]])} waits for {what}" for rank, what in stuck
        ]
        raise _refusal(f"it deadlocks: {'; '.join(waits[:6])}")


def _refusal(reason: str) -> ScenarioError:
    return ScenarioError(f"layout.schedule: the order cannot run: {reason}")
