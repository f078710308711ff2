"""Run a program's tasks in SimPy, each as soon as all that it waits for has ended."""

from dataclasses import dataclass
from functools import partial

from simpy import Environment

from sim.engine.cohort import Cohort
from sim.engine.job import Job
from sim.engine.program import Program, Task
from sim.engine.serial import Serial
from sim.engine.traffic import Traffic
from sim.engine.weaver import Weaver
from sim.spec.arrays import Floats


class DeadlockError(RuntimeError):
    """Events ran out with work left."""


@dataclass(frozen=True)
class Outcome:
    """Tasks carry their own start and end."""

    end: float
    logs: list[Floats]  # for each cohort, [row, LOG_COLUMNS]
    exchanges: list[Floats]  # for each cohort, [row, EXCHANGE_COLUMNS]: those of its weaves


def run(program: Program) -> Outcome:
    return _Engine(program).run()


class _Engine:
    def __init__(self, program: Program) -> None:
        self._program, self._env = program, Environment()
        self._cohorts = [Cohort() for _ in program.cohorts]
        self._traffic = traffic = Traffic(self._env, self._cohorts, program)
        tables = list(zip(self._cohorts, program.cohorts, strict=True))
        self._serials = [Serial(self._env, *table, traffic.launch) for table in tables]
        self._weavers = [Weaver(self._env, *table, traffic.launch_beside) for table in tables]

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
        for serial in self._serials:
            serial.close()
        tables = [cohort.tables() for cohort in self._cohorts]
        logs, exchanges = [log for log, _ in tables], [flown for _, flown in tables]
        return Outcome(max(task.end for task in tasks), logs, exchanges)

    def _start(self, task: Task, now: float) -> None:
        task.start, finish = now, partial(self._finish, task)
        if task.transfer:
            self._traffic.launch_beside(now, task.transfer, task.seconds, finish)
        elif task.weave:
            self._weavers[task.cohort].play(task, now, finish)
        elif task.cohort >= 0:
            self._weavers[task.cohort].streams.level()
            self._serials[task.cohort].play(task, now, finish)
        else:
            Job(self._env, lambda _, end: finish(end)).start(now, task.seconds)

    def _finish(self, task: Task, now: float) -> None:
        task.end = now
        followers, task.followers = task.followers or (), None
        for follower in followers:
            if follower.weave and follower.after[0] is not task:
                follower.release = now, self._weavers[follower.cohort].work_clock(now)
            follower.waiting -= 1
            if not follower.waiting:
                self._start(follower, now)


def _who_waits(task: Task) -> str:
    """Follow unfinished inputs until they come round in a circle."""
    path: dict[Task, None] = {}
    while task not in path:
        path[task] = None
        task = next((earlier for earlier in task.after if earlier.end < 0), task)
    circle = list(path)[list(path).index(task) :]
    return " waits for ".join(str(member.label) for member in (*circle[:12], task))
