"""A rank group's tasks, with each overlapped one split into a task for each of its ops."""

from collections.abc import Iterator

from sim.engine.tasks import Overlap, Task
from sim.spec.arrays import Floats


class OpTasks:
    """The tasks of the two streams, each in order of time, from the compute stream's `tail` and the logs."""

    def __init__(self, tail: Task, starts: Floats, ends: Floats, async_log: Floats) -> None:
        self.compute: list[Task] = []
        self.asynchronous: list[Task] = []
        self.last_op: dict[Task, Task] = {}  # of each overlapped task
        self._starts, self._ends, self._span = starts, ends, 0
        self._async_times = iter(async_log.tolist())
        self._latest: dict[int, Task] = {}  # async ops by row
        for task in reversed(list(_stream_back_from(tail))):
            if task.overlap:
                self._split(task, task.overlap)
            else:
                self.compute.append(task)
                self._span += task.stop - task.first

    def _split(self, task: Task, overlap: Overlap) -> None:
        base = task.first - (task.first - overlap.first) % len(overlap.ops)
        inputs = list(task.after)
        for row in range(task.first, task.stop):
            mode, needs, transfer, _ = overlap.ops[row - base]
            if mode == "async":
                op = Task(task.label, [self.compute[-1], *self.asynchronous[-1:]], -1, row, row + 1)
                op.transfer, (op.start, op.end) = transfer, next(self._async_times)
                self.asynchronous.append(op)
                self._latest[row] = op
            else:
                if needs is not None:
                    inputs.insert(1, self._latest[base + needs])
                op = Task(task.label, inputs, task.group, row, row + 1)
                op.start, op.end = self._starts.item(self._span), self._ends.item(self._span)
                self.compute.append(op)
                self._span, inputs = self._span + 1, [op]
        self.last_op[task] = self.compute[-1]


def _stream_back_from(task: Task) -> Iterator[Task]:
    while task.after:
        if task.group >= 0:
            yield task
        task = task.after[0]
