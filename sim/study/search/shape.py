"""What a pipeline order implies for every kit, whatever the costs."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from sim.orders.action import Action
from sim.orders.schedules import SCHEDULES, Pipeline
from sim.spec.arrays import Floats, Ints

STEADY_AFTER = 4  # x pp micro-batches; more than these leave the start of an order as it is


class Shape(NamedTuple):
    """Arrays are [stage, position] or [position]."""

    holds: Floats
    live: Floats  # micro-batches whose activations are kept, at a moment when many are
    running: Ints  # the stage whose backward pass runs at that moment, or -1
    leading: Floats  # forward passes before the first backward one, which nothing overlaps
    pairs: bool  # whether forwards are paired with backwards
    drains: bool  # whether each position ends with a backward pass that earlier stages wait for


@lru_cache(maxsize=4096)
def shape_of(schedule: str, pipeline: Pipeline, stages: int) -> Shape:
    """`pipeline` has at most STEADY_AFTER x pp micro-batches, and at that number stands for any more."""
    holds, live, leading = np.zeros((3, stages, pipeline.ranks))
    running, pairs, drains = np.full(pipeline.ranks, -1), False, True
    for position in range(pipeline.ranks):
        actions = list(SCHEDULES[schedule].actions(pipeline, position))
        forwards = Counter(each.stage for action in actions for each in action if each.kind == "F")
        holds[list(forwards), position] = 1
        for action in actions:
            if action[-1].kind != "F":
                break
            leading[action[0].stage, position] += 1
        whole = pipeline.micro_batches < STEADY_AFTER * pipeline.ranks
        start = islice(actions if whole else _while_forwards_last(actions, forwards), 4 * stages + 4)
        kept, running[position] = _fullest(action[::-1] if pipeline.paired else action for action in start)
        live[list(kept), position] = list(kept.values())
        pairs = pairs or any(len(action) > 1 for action in actions)
        drains = drains and actions[-1][-1].kind == "B"
    return Shape(holds, live, running, leading, pairs, drains)


def _while_forwards_last(actions: list[Action], left: Counter[int]) -> Iterator[Action]:
    for action in actions:
        yield action
        if action[0].kind == "F":
            left[action[0].stage] -= 1
            if not left[action[0].stage]:
                return


def _fullest(actions: Iterator[Action]) -> tuple[dict[int, int], int]:
    """A woven pair comes with its backward half first, as it frees while it allocates."""
    kept: Counter[int] = Counter()
    count, most, fullest, running = 0, 0.0, {}, -1
    for stage, kind, _ in (each for action in actions for each in action):
        if kind == "F":
            kept[stage] += 1
            count += 1
        if (level := count + 0.5 * (kind in "BI")) > most:
            most, fullest, running = level, dict(kept), stage if kind in "BI" else -1
        if kind in "BW":
            kept[stage] -= 1
            count -= 1
    return fullest, running
