"""Run a graph's tasks in SimPy, each as soon as all that it waits for has ended."""

from dataclasses import dataclass
from functools import partial

from simpy import Environment

from sim.engine.group_state import GroupState
from sim.engine.job import Job
from sim.engine.overlapped import OverlappedRunner
from sim.engine.sequential import SequentialRunner
from sim.engine.tasks import Task, TaskGraph
from sim.engine.traffic import Traffic
from sim.spec.arrays import Floats


@dataclass(frozen=True)
class Outcome:
    """The end of the step and each rank group's logs. The tasks carry their own start and end."""

    end: float
    logs: list[Floats]  # [row, LOG_COLUMNS]
    async_logs: list[Floats]  # [async op, start or end]


def run(graph: TaskGraph) -> Outcome:
    """Simulate the tasks, with transfers that share links and slow the compute beside them."""
    return _Engine(graph).run()


class _Engine:
    def __init__(self, graph: TaskGraph) -> None:
        self._graph, self._env = graph, Environment()
        self._groups = [GroupState() for _ in graph.tables]
        self._traffic = traffic = Traffic(self._env, self._groups, graph)
        groups = list(zip(self._groups, graph.tables, strict=True))
        self._sequential = [SequentialRunner(self._env, *each, traffic.launch) for each in groups]
        self._overlapped = [OverlappedRunner(self._env, *each, traffic.launch_concurrent) for each in groups]

    def run(self) -> Outcome:
        for task in self._graph.begin():
            self._start(task, 0.0)
        self._env.run()
        ends = [task.end for task in self._graph.tasks]
        if min(ends) < 0:
            raise RuntimeError(f"deadlock: {self._graph.tasks[ends.index(min(ends))].label} never ends")
        for runner in self._sequential:
            runner.close()
        logs = [group.tables() for group in self._groups]
        return Outcome(max(ends), [log for log, _ in logs], [log for _, log in logs])

    def _start(self, task: Task, now: float) -> None:
        task.start, finish = now, partial(self._finish, task)
        if task.transfer:
            self._traffic.launch_concurrent(now, task.transfer, task.seconds, finish)
        elif task.overlap:
            self._overlapped[task.group].run(task, now, finish)
        elif task.group >= 0:
            self._overlapped[task.group].streams.barrier()
            self._sequential[task.group].run(task, now, finish)
        else:
            Job(self._env, lambda _, end: finish(end)).start(now, task.seconds)

    def _finish(self, task: Task, now: float) -> None:
        for follower in task.followers or ():
            if follower.overlap and follower.after[0] is not task:
                follower.release = now, self._overlapped[follower.group].work_clock(now)
        for follower in task.finish(now):
            self._start(follower, now)
