"""A rank group's compute stream, as a chain of the engine's tasks."""

from sim.cost.table import CostTable
from sim.cost.world import RankGroup
from sim.engine.tasks import Task
from sim.pipeline.actions import Action


class ComputeStream:
    """Appends one rank group's tasks to `tasks`, each after the stream's `tail`."""

    def __init__(self, group: RankGroup, table: CostTable, tasks: list[Task]) -> None:
        self.group, self._table, self._tasks, self.tail = group, table, tasks, tasks[0]
        self.waits: list[Task] = []  # what the next task waits for besides the tail
        self.bubbles: list[Task] = []  # in pairs: it waits for another stage from one's end to the other's

    def wait_for_stage(self, task: Task) -> None:
        """Make the next task wait for one that depends on another pipeline rank."""
        self.waits.append(task)
        self.bubbles += self.tail, task

    def run(self, action: Action, number: int, first_op: int = 0, stop_op: int | None = None) -> None:
        """Append the ops `first_op` to `stop_op` of the schedule's action with this number."""
        first, stop, overlap = self._table.rows_of(number)
        stop = stop if stop_op is None else first + stop_op
        if first + first_op < stop:
            self._append(
                Task(action, (self.tail, *self.waits), self.group.index, first + first_op, stop, overlap)
            )

    def settled(self) -> Task:
        """A task that ends when the stream has nothing left to run or wait for."""
        if self.waits:
            self._append(Task("wait", [self.tail, *self.waits]))
        return self.tail

    def _append(self, task: Task) -> None:
        self.tail = task
        self._tasks.append(task)
        self.waits.clear()
