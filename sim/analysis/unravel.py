"""A cohort's tasks, with each woven one taken apart into a task for each piece and exchange."""

from collections.abc import Iterator

from sim.engine.program import Task, Weave
from sim.spec.arrays import Floats


class Strands:
    """`starts` and `ends` are those of the compute stream's spans; `exchange_log` is the engine's."""

    def __init__(self, tail: Task, starts: Floats, ends: Floats, exchange_log: Floats) -> None:
        self.compute: list[Task] = []  # in order of time, as are the exchanges
        self.exchanges: list[Task] = []
        self.last_part: dict[Task, Task] = {}  # of each woven task
        self._starts, self._ends, self._span = starts, ends, 0
        self._flights = iter(exchange_log.tolist())
        self._latest: dict[int, Task] = {}  # exchanges by piece
        for task in reversed(list(_stream_back_from(tail))):
            if task.weave:
                self._take_apart(task, task.weave)
            else:
                self.compute.append(task)
                self._span += task.stop - task.first

    def _take_apart(self, task: Task, weave: Weave) -> None:
        base = task.first - (task.first - weave.first) % len(weave.cues)
        inputs = list(task.after)
        for piece in range(task.first, task.stop):
            mode, needs, transfer, _ = weave.cues[piece - base]
            if mode == "exchange":
                part = Task(task.label, [self.compute[-1], *self.exchanges[-1:]], -1, piece, piece + 1)
                part.transfer, (part.start, part.end) = transfer, next(self._flights)
                self.exchanges.append(part)
                self._latest[piece] = part
            else:
                if needs is not None:
                    inputs.insert(1, self._latest[base + needs])
                part = Task(task.label, inputs, task.cohort, piece, piece + 1)
                part.start, part.end = self._starts.item(self._span), self._ends.item(self._span)
                self.compute.append(part)
                self._span, inputs = self._span + 1, [part]
        self.last_part[task] = self.compute[-1]


def _stream_back_from(task: Task) -> Iterator[Task]:
    while task.after:
        if task.cohort >= 0:
            yield task
        task = task.after[0]
