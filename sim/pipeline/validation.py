"""A schedule is checked for completeness and deadlock before any cost is known."""

from graphlib import CycleError, TopologicalSorter
from itertools import product

from sim.pipeline.actions import Action
from sim.pipeline.sends import input_stage
from sim.spec.errors import ScenarioError


def validate_schedule(schedule: list[list[Action]], ranks: int, stages: int, micro_batches: int) -> None:
    """Raise ScenarioError unless these compute actions, a list for each rank, make one whole step."""
    if len(schedule) != ranks:
        raise _refusal(f"it has {len(schedule)} rows for pp = {ranks}; give one row for each rank")
    _check_complete(schedule, stages, micro_batches)
    _check_no_deadlock(schedule)


def _check_complete(schedule: list[list[Action]], stages: int, micro_batches: int) -> None:
    found: dict[tuple[int, int], tuple[int, str]] = {}
    for rank, actions in enumerate(schedule):
        if not actions:
            raise _refusal(f"rank {rank} has nothing to do")
        for each in (each for action in actions for each in action.passes):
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


def _check_no_deadlock(schedule: list[list[Action]]) -> None:
    passes = [
        (each, (rank, index))
        for rank, actions in enumerate(schedule)
        for index, action in enumerate(actions)
        for each in action.passes
    ]
    # By direction, stage and micro-batch: the rank and index of the action that makes this output.
    makers = {(each.kind == "F", *each[1:3]): where for each, where in passes if each.kind != "W"}
    order = TopologicalSorter[tuple[int, int]]()
    for each, (rank, index) in passes:
        source = (each.kind == "F", input_stage(each), each.micro_batch)
        own_forward = None if each.kind == "F" else makers[True, each.stage, each.micro_batch]
        needed = (makers.get(source), own_forward, (rank, index - 1) if index else None)
        order.add((rank, index), *filter(None, needed))
    try:
        order.prepare()
    except CycleError as error:
        waits = [f"rank {rank} at {schedule[rank][index]}" for rank, index in reversed(error.args[1])]
        raise _refusal(f"it deadlocks: {' waits for '.join(waits[:8])}") from None


def _refusal(reason: str) -> ScenarioError:
    return ScenarioError(f"layout.schedule: the order cannot run: {reason}")
