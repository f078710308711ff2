"""One pipeline rank's compute actions, sorted by type so that each type is costed once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count, pairwise

import numpy as np

from sim.pipeline.actions import Action, ActionType


class RankSchedule:
    """A rank's schedule. `types` and `micro_batches` end with the optimizer step, whose type is ()."""

    def __init__(self, actions: Iterable[Action]) -> None:
        self.actions = list(actions)
        self.types: list[ActionType] = [*(action.type for action in self.actions), ()]
        batches: dict[ActionType, list[list[int]]] = {}
        for action, action_type in zip(self.actions, self.types, strict=False):
            batches.setdefault(action_type, []).append([each.micro_batch for each in action.passes])
        batches[()] = [[]]
        # By type: [use, pass]
        self.micro_batches = {key: np.array(each, np.int64) for key, each in batches.items()}

    @cached_property
    def uses(self) -> list[tuple[int, int]]:
        """For each of `types`: its number among `micro_batches`, and how often it has come before."""
        numbers, seen = (
            {key: number for number, key in enumerate(self.micro_batches)},
            defaultdict[ActionType, Iterator[int]](count),
        )
        return [(numbers[key], next(seen[key])) for key in self.types]

    @cached_property
    def usual_predecessor(self) -> dict[ActionType | None, ActionType | None]:
        """For each type, the type that most often comes before it; None for the start of the step."""
        successions = Counter(pairwise([None, *self.types])).most_common()
        return {later: earlier for (earlier, later), _ in reversed(successions)}
