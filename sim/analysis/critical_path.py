"""The chain of work that sets the step's length: each link of it starts when the one before ends."""

from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np

from sim.analysis.breakdown import KINDS
from sim.analysis.course import Course
from sim.analysis.spans import Run
from sim.engine.program import Task
from sim.schedule.setting import Place
from sim.spec.arrays import Floats, Ints

_END = attrgetter("end")


def _tally() -> dict[Any, float]:
    return defaultdict(float)


@dataclass(frozen=True)
class CriticalPath:
    """Every tally is in seconds. The path never idles: a device's bubble is another stage's work on it."""

    tasks: list[Task]  # in order of time
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(KINDS, 0.0))  # sum to the step
    by_cohort: dict[int, float] = field(default_factory=_tally)  # on its compute stream
    by_stage: dict[int, float] = field(default_factory=_tally)  # in its layers and their exchanges
    by_layer: dict[int, float] = field(default_factory=_tally)
    by_transfer: dict[tuple[str, str, int], float] = field(default_factory=_tally)  # kind, name, position
    imbalance: dict[tuple[int, int], float] = field(default_factory=_tally)  # by cohort and layer


def critical_path(run: Run) -> CriticalPath:
    path = CriticalPath(_chain(run))
    by_cohort: dict[int, list[Task]] = {}
    for task in path.tasks:
        if task.cohort >= 0 or task.transfer:
            by_cohort.setdefault(cohort_of(task), []).append(task)
    for cohort, tasks in by_cohort.items():
        course = Course(run, cohort)
        _add_stream(path, course, {task for task in tasks if not task.transfer})
        _add_transfers(path, course, [task for task in tasks if task.transfer])
    if path.seconds["imbalance"] < 1e-10 * run.outcome.end:  # rounding, not time
        path.seconds["compute"] += path.seconds["imbalance"]
        path.seconds["imbalance"] = 0.0
    return path


def cohort_of(task: Task) -> int:
    """Of a transfer: its sender, or the first of its members."""
    return task.transfer.members[0] if task.transfer else task.cohort


def main_places(run: Run, path: CriticalPath) -> list[Place]:
    """Each position of the replica that holds most of the path."""
    pp = run.scenario.layout.pp
    by_class = np.bincount([cohort // pp for cohort in path.by_cohort], list(path.by_cohort.values()))
    first = int(by_class.argmax()) * pp
    return run.plan.setting.places[first : first + pp]


def pacing_rank(run: Run, place: Place) -> int:
    """The rank that its cohort waits for most: the slowest, or that with the most expert rows."""
    setting = run.plan.setting
    work = setting.slowdowns(place)
    if work is None and (stages := run.plan.costing.rows[place.index].values()):
        work = np.sum([rows.total.mean(axis=0) for rows in stages], axis=0)[setting.seats(place)]
    return int(setting.ranks(place)[0, 0 if work is None else work.argmax()])


def _chain(run: Run) -> list[Task]:
    """Back from the last task to end, always by the input that ended last."""
    chain = [max(run.plan.program.tasks, key=_END)]
    while chain[-1].after:
        task = max(chain[-1].after, key=_END)
        chain.append(run.strands(task.cohort).last_part[task] if task.weave else task)
    return chain[::-1]


def _add_transfers(path: CriticalPath, course: Course, tasks: list[Task]) -> None:
    for task in tasks:
        assert task.transfer
        seconds = task.end - task.start
        path.seconds[task.transfer.kind] += seconds
        path.by_transfer[task.transfer.kind, task.transfer.name, course.place.position] += seconds
        if role := course.exchange_role(task):
            path.by_stage[role.stage] += seconds
            path.by_layer[role.layer] += seconds


def _add_stream(path: CriticalPath, course: Course, tasks: set[Task]) -> None:
    score, cohort = course.score, course.place.index
    chosen = np.flatnonzero(np.array([task in tasks for task in course.tasks])[course.task_of_span])
    by_role = [np.bincount(course.role[chosen], part, len(score.stall)) for part in _parts(course, chosen)]
    columns = zip(course.roles, score.pieces.transfers, score.recompute_share.tolist(), strict=True)
    for (role, transfer, again), parts in zip(columns, np.transpose(by_role).tolist(), strict=True):
        if not (whole := sum(parts)):
            continue
        busy, exposed, host, imbalance = parts
        path.seconds["compute" if role.passage.form else "optimizer"] += busy * (1 - again)
        path.seconds["recompute"] += busy * again
        path.seconds["host"] += host
        path.seconds["imbalance"] += imbalance
        if transfer:
            path.seconds[transfer.kind] += exposed
            path.by_transfer[transfer.kind, transfer.name, course.place.position] += exposed
        path.by_cohort[cohort] += whole
        path.by_stage[role.stage] += whole
        path.by_layer[role.layer] += whole - busy
        for layer, share in course.layer_shares(role):
            path.by_layer[layer] += busy * share
        path.imbalance[cohort, role.layer] += imbalance


def _parts(course: Course, chosen: Ints) -> tuple[Floats, Floats, Floats, Floats]:
    """Each span as the mean rank's work, exposed transfer, host and imbalance, ranked as in the breakdown.

    In a woven pair a rank may get ahead during one span, so the next one's imbalance can be negative.
    """
    spans, score = course.spans, course.score
    start, stretch = spans.start[chosen], spans.stretch[chosen]
    wire = spans.wire_end[chosen] - start
    length = np.maximum(spans.work_end[chosen] - start, wire)
    busy, stall = score.mean[spans.piece[chosen]] * stretch, score.stall[course.role[chosen]] * stretch
    exposed, host = wire - np.clip(wire - stall, 0, busy), np.maximum(stall - wire, 0)
    return busy, exposed, host, length - busy - exposed - host
