"""The course of one cohort's step, with each span traced back to its action, stage and layer."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sim.analysis.memory import Usage
from sim.analysis.spans import Run
from sim.engine.program import Task
from sim.orders.action import Action, show
from sim.schedule.agenda import UPDATE
from sim.schedule.passage import Passage
from sim.schedule.setting import Setting
from sim.schedule.templates import Part, Piece
from sim.spec.arrays import Floats, Ints


class Role(NamedTuple):
    """One piece of a form of action. Where stage or layer does not apply it is -1."""

    passage: Passage
    piece: Piece
    side: int
    stage: int
    layer: int


def layer_of(setting: Setting, passage: Passage, part: Part) -> int:
    blocks = setting.stages[passage.form[part.side][0]] if passage.form else ()
    layer = blocks[part.slot].layer if blocks else None
    return -1 if layer is None else layer


def name_of(action: Action) -> str:
    return show(action) or "optimizer"


class Course:
    def __init__(self, run: Run, cohort: int) -> None:
        self.run, self.place = run, run.plan.setting.places[cohort]
        self.score, self.spans = run.plan.costing.scores[cohort], run.spans(cohort)
        self.role = self.score.pieces.role[self.spans.piece]  # [span]
        self.actions: list[Action] = [*run.plan.setting.order[self.place.position], UPDATE]

    @cached_property
    def roles(self) -> list[Role]:
        """A piece that joins parts of two layers counts for the one with experts, or else the longer."""
        found = []
        for passage in self.score.passages:
            for piece in passage.template.pieces:
                main = max(piece, key=lambda part: (bool(part.beat.expert_costs), part.beat.nominal))
                stage = passage.form[main.side][0] if passage.form else -1
                found.append(
                    Role(passage, piece, main.side, stage, layer_of(self.run.plan.setting, passage, main))
                )
        return found

    @property
    def tasks(self) -> list[Task]:
        """Those of the compute stream, in order."""
        return self.run.strands(self.place.index).compute

    @cached_property
    def task_of_span(self) -> Ints:
        return np.repeat(np.arange(len(self.tasks)), [task.stop - task.first for task in self.tasks])

    @cached_property
    def action_of_span(self) -> Ints:
        number: dict[object, int] = {action: index for index, action in enumerate(self.actions)}
        return np.array([number[task.label] for task in self.tasks])[self.task_of_span]

    def action_times(self) -> tuple[Floats, Floats]:
        """When each action starts and ends; the last is the optimizer's."""
        firsts = np.searchsorted(self.action_of_span, np.arange(len(self.actions)))
        return self.spans.start[firsts], np.maximum.reduceat(self.spans.end, firsts)

    def memory(self, usage: Usage) -> tuple[Floats, Floats]:
        """Times, and the fullest rank's bytes from each on. During an action it counts as at its most."""
        start, end = self.action_times()
        times = np.column_stack([start[:-1], np.minimum(end[:-1], start[1:])]).ravel()
        levels = np.column_stack([usage.during, usage.after]).ravel()
        times, levels = np.append(0.0, times), np.append(usage.after[-1], levels)
        lasts = np.diff(times, append=np.inf) > 1e-12 * self.run.outcome.end
        return times[lasts], levels[lasts]

    def layer_shares(self, role: Role) -> list[tuple[int, float]]:
        """How a piece's work is divided, since one of a woven pair may run through several layers."""
        if not (whole := sum(part.beat.nominal for part in role.piece)):
            return []
        setting = self.run.plan.setting
        return [(layer_of(setting, role.passage, part), part.beat.nominal / whole) for part in role.piece]

    def exchange_role(self, task: Task) -> Role | None:
        """For a transfer beside the compute stream: its piece, if it is the exchange of a woven pair."""
        return self.roles[self.score.pieces.role[task.first]] if task.stop > task.first else None
