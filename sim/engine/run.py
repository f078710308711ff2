"""Run a program's tasks in SimPy, each as soon as all that it waits for has ended."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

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


class _Engine:
    def __init__(self, program: Program) -> None:
        self._program, self._env, self._links = program, Environment(), Links()
        self._cohorts = [Cohort(self._env, pieces, self._launch, self._finish) for pieces in program.cohorts]
        self._tenants: defaultdict[int, set[int]] = defaultdict(set)
        self._disturbed: dict[Transfer, list[Cohort]] = {}
        for index, pieces in enumerate(program.cohorts):
            for transfer in filter(None, dict.fromkeys(pieces.transfers)):
                for link in transfer.links:
                    self._tenants[link].add(index)
        # A coasting cohort's transfers are not seen, so cohorts that share a link never coast.
        for index in set().union(*(tenants for tenants in self._tenants.values() if len(tenants) > 1)):
            self._cohorts[index].visitors += 1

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
            self._start(task)
        self._env.run()
        if stuck := [task for task in tasks if task.end < 0]:
            raise DeadlockError(f"{len(stuck)} tasks can never run: {_who_waits(stuck[0])}")
        logs = [np.frombuffer(cohort.log).reshape(-1, len(LOG_COLUMNS)) for cohort in self._cohorts]
        return Outcome(max(task.end for task in tasks), logs)

    def _start(self, task: Task) -> None:
        task.start = self._env.now
        if task.cohort >= 0:
            self._cohorts[task.cohort].run(task)
        elif task.transfer:
            self._visit(task, task.transfer)
        else:
            Job(self._env, task.seconds, 1.0, lambda: self._finish(task))

    def _finish(self, task: Task) -> None:
        task.end = now = self._env.now
        followers, task.followers = task.followers or (), None
        for follower in followers:
            if follower.loose and follower.after[0] is not task:
                follower.released = now
                follower.released_work = self._cohorts[follower.cohort].work_clock(now)
            follower.waiting -= 1
            if not follower.waiting:
                self._start(follower)

    def _visit(self, task: Task, transfer: Transfer) -> None:
        """A transfer that is no piece of a cohort's own stream."""
        disturbed = self._disturbed.get(transfer)
        if disturbed is None:
            indices = set(transfer.members if transfer.drag else ())
            indices.update(*(self._tenants[link] for link in transfer.links))
            disturbed = self._disturbed[transfer] = [self._cohorts[index] for index in sorted(indices)]
        for cohort in disturbed:
            cohort.disturb()

        def leave() -> None:
            for cohort in disturbed:
                cohort.visitors -= 1
            self._finish(task)

        self._launch(transfer, task.seconds, leave)

    def _launch(self, transfer: Transfer, seconds: float, done: Callable[[], None]) -> None:
        def land() -> None:
            self._links.leave(job, transfer)
            self._drag(transfer, -1)
            done()

        job = Job(self._env, seconds, 1.0, land)
        self._links.join(job, transfer)
        self._drag(transfer, +1)

    def _drag(self, transfer: Transfer, change: int) -> None:
        if transfer.drag:
            for member in transfer.members:
                self._cohorts[member].drag(transfer.drag, change)


def _who_waits(task: Task) -> str:
    """Follow unfinished inputs until they come round in a circle."""
    path: dict[Task, None] = {}
    while task not in path:
        path[task] = None
        task = next((earlier for earlier in task.after if earlier.end < 0), task)
    circle = list(path)[list(path).index(task) :]
    return " waits for ".join(str(member.label) for member in (*circle[:12], task))
