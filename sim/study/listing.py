"""One pipeline rank's program as rows, to print or to compare."""

from collections.abc import Iterator
from typing import Any

from sim.pipeline.actions import Action
from sim.pipeline.pipeline import Pipeline
from sim.pipeline.program import rank_program
from sim.spec.errors import ScenarioError
from sim.spec.scenario import Scenario

Row = dict[str, Any]


def program(scenario: Scenario, rank: int = 0) -> list[Row]:
    """What a pipeline rank does in a step, in the order of issue; docs/schedules.md defines the keys."""
    if not 0 <= rank < (pp := scenario.layout.pp):
        raise ScenarioError(f"rank: there is no pipeline rank {rank}; with pp = {pp} they are 0 to {pp - 1}")
    return [row for action in rank_program(Pipeline(scenario), rank) for row in _rows(action)]


def _rows(action: Action) -> Iterator[Row]:
    yield from (_row(hook) for op, hook in action.hooks if not op)
    for each, other in zip(action.halves, action.halves[::-1], strict=True):
        yield _row(each) | {"overlapped_with": str(other)}
    if not action.halves:
        yield _row(action)
    yield from (_row(hook) | {"during": str(action)} for op, hook in action.hooks if op)


def _row(action: Action) -> Row:
    stage, micro_batch = (None if number < 0 else number for number in (action.stage, action.micro_batch))
    details = {
        "of": action.subject,
        "collectives": [
            {"pattern": each.pattern, "group": each.group, "bytes": each.bytes} for each in action.collectives
        ],
        "bytes": action.bytes,
        "peers": list(action.peers),
        "blocking": action.blocking,
    }
    return {"action": action.kind, "stage": stage, "micro_batch": micro_batch} | {
        key: value for key, value in details.items() if value
    }
