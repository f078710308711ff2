"""One position's actions, sorted by form. All its cohorts share this."""

from collections import Counter
from functools import cached_property
from itertools import pairwise

import numpy as np

from sim.orders.action import Action, Kind

UPDATE: Action = ()  # the optimizer's step, which belongs to no micro-batch
Form = tuple[tuple[int, Kind], ...]  # an action without its micro-batches


class Agenda:
    def __init__(self, actions: list[Action]) -> None:
        self.actions = actions
        self.forms: list[Form] = [tuple([each[:2] for each in action]) for action in actions]
        self.uses: dict[Form, list[int]] = {}  # indices into the actions
        for index, form in enumerate(self.forms):
            self.uses.setdefault(form, []).append(index)
        # By form, [use, side]. The update comes last.
        self.micro_batches = {
            form: np.array([[each.micro_batch for each in actions[index]] for index in uses], np.int64)
            for form, uses in self.uses.items()
        } | {(): np.empty((1, 0), np.int64)}
        self.stages = sorted({stage for form in self.uses for stage, _ in form})

    @cached_property
    def numbers(self) -> dict[Action, tuple[int, int]]:
        """The number of each action's form, and which use of that form it is."""
        return {
            self.actions[index]: (number, use)
            for number, uses in enumerate(self.uses.values())
            for use, index in enumerate(uses)
        } | {UPDATE: (len(self.uses), 0)}

    @cached_property
    def usual_predecessor(self) -> dict[Form | None, Form | None]:
        successions = Counter(pairwise([None, *self.forms])).most_common()
        return {form: earlier for (earlier, form), _ in reversed(successions)}
