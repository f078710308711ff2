"""Run a program's tasks in SimPy, each as soon as all that it waits for has ended."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from simpy import Environment

from sim.engine.cohort import LOG_COLUMNS, Cohort
from sim.engine.job import Job
from sim.engine.program import Floats, Program, Task, Transfer
from sim.engine.sharing import Links


class DeadlockError(RuntimeError):
    """Events ran out with work left."""


@dataclass(frozen=True)
class Outcome:
    """Tasks carry their own start and end."""

    end: float
    logs: list[Floats]  # for each cohort, [row, LOG_COLUMNS]


def run(program: Program) -> Outcome:
    return _Engine(program).run()


class _Reach(NamedTuple):
    drags: list[Cohort]  # whose compute a transfer slows
    visits: list[Cohort]  # these, and those whose own transfers share a link with it


class _Reaches(dict[Transfer, _Reach]):
    def __init__(self, cohorts: list[Cohort], program: Program) -> None:
        self._cohorts = cohorts
        self._tenants: defaultdict[int, set[int]] = defaultdict(set)
        for index, pieces in enumerate(program.cohorts):
            for transfer in filter(None, dict.fromkeys(pieces.transfers)):
                for link in transfer.links:
                    self._tenants[link].add(index)
        # A coasting cohort's transfers are not seen, so cohorts that share a link never coast.
        for index in set().union(*(tenants for tenants in self._tenants.values() if len(tenants) > 1)):
            cohorts[index].visitors += 1

    def __missing__(self, transfer: Transfer) -> _Reach:
        dragged = transfer.members if transfer.drag else ()
        visited = set(dragged).union(*(self._tenants[link] for link in transfer.links))
        self[transfer] = _Reach(*([self._cohorts[i] for i in sorted(each)] for each in (dragged, visited)))
        return self[transfer]


class _Engine:
    def __init__(self, program: Program) -> None:
        self._program, self._env, self._links = program, Environment(), Links()
        self._cohorts = [Cohort(self._env, pieces, self._launch, self._finish) for pieces in program.cohorts]
        self._in_flight: dict[Job, tuple[Transfer, Task | Callable[[float], None]]] = {}
        self._reach = _Reaches(self._cohorts, program)

    def run(self) -> Outcome:
        tasks = self._program.tasks
        for task in tasks:
            task.waiting = len(task.after)
            for earlier in task.after:
                if earlier.followers is None:
                    earlier.followers = [task]
                else:
                    earlier.followers.append(task)
        for task in [task for task in tasks if not task.after]:
            self._start(task, 0.0)
        self._env.run()
        if stuck := [task for task in tasks if task.end < 0]:
            raise DeadlockError(f"{len(stuck)} tasks can never run: {_who_waits(stuck[0])}")
        logs = [np.frombuffer(cohort.log).reshape(-1, len(LOG_COLUMNS)) for cohort in self._cohorts]
        self._cohorts.clear()  # they and the engine hold each other, and their tables are large
        self._reach.clear()
        return Outcome(max(task.end for task in tasks), logs)

    def _start(self, task: Task, now: float) -> None:
        task.start = now
        if task.cohort >= 0:
            self._cohorts[task.cohort].run(task, now)
        elif transfer := task.transfer:
            # A transfer that is no piece of a cohort's own stream visits the cohorts that it may slow.
            for cohort in self._reach[transfer].visits:
                cohort.visitors += 1
                if cohort.coasting.timer:
                    cohort.stop_coasting(now)
            self._launch(now, transfer, task.seconds, task)
        else:
            Job(self._env, lambda _, end: self._finish(task, end)).start(now, task.seconds)

    def _finish(self, task: Task, now: float) -> None:
        task.end = now
        followers, task.followers = task.followers or (), None
        for follower in followers:
            if follower.loose and follower.after[0] is not task:
                follower.released = now
                follower.released_work = self._cohorts[follower.cohort].work_clock(now)
            follower.waiting -= 1
            if not follower.waiting:
                self._start(follower, now)

    def _launch(
        self, now: float, transfer: Transfer, seconds: float, owner: Task | Callable[[float], None]
    ) -> None:
        job = Job(self._env, self._land)
        self._in_flight[job] = transfer, owner
        job.start(now, seconds)
        if transfer.links:
            self._links.join(now, job, transfer)
        for cohort in self._reach[transfer].drags:
            cohort.drag(now, 1 - transfer.drag, +1)

    def _land(self, job: Job, now: float) -> None:
        transfer, owner = self._in_flight.pop(job)
        drags, visits = self._reach[transfer]
        if transfer.links:
            self._links.leave(now, job, transfer)
        for cohort in drags:
            cohort.drag(now, 1 / (1 - transfer.drag), -1)
        if isinstance(owner, Task):
            for cohort in visits:
                cohort.visitors -= 1
            self._finish(owner, now)
        else:
            owner(now)


def _who_waits(task: Task) -> str:
    """Follow unfinished inputs until they come round in a circle."""
    path: dict[Task, None] = {}
    while task not in path:
        path[task] = None
        task = next((earlier for earlier in task.after if earlier.end < 0), task)
    circle = list(path)[list(path).index(task) :]
    return " waits for ".join(str(member.label) for member in (*circle[:12], task))
