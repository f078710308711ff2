"""A cohort's compute stream, as tasks."""

from sim.engine.program import Task
from sim.orders.action import Action
from sim.schedule.score import Score
from sim.schedule.setting import Place


class Stream:
    """The tasks of one cohort, as they are appended."""

    def __init__(self, place: Place, score: Score, start: Task, tasks: list[Task]) -> None:
        self.place, self._version_of, self._tasks = place, score.version_of, tasks
        self.tail = start
        self.gates: list[Task] = []  # what the next task waits for
        # Its waits for another stage: each from the end of one task to the end of another.
        self.idle_from: list[Task] = []
        self.idle_until: list[Task] = []

    def wait_for_stage(self, task: Task) -> None:
        self.gates.append(task)
        self.idle_from.append(self.tail)
        self.idle_until.append(task)

    def play(self, action: Action, first: int = 0, stop: int | None = None) -> None:
        """The action's pieces `first` to `stop`; by default all."""
        passage, version = self._version_of(action)
        width = len(passage.transfers)
        base, after = passage.first + version * width, (self.tail, *self.gates)
        self.tail = Task(action, after, self.place.index, base + first, base + (stop or width), passage.weave)
        self._tasks.append(self.tail)
        self.gates.clear()

    def settled(self) -> Task:
        """A task that ends when the compute stream is free."""
        if self.gates:
            self.tail, self.gates = Task("meeting", [self.tail, *self.gates]), []
            self._tasks.append(self.tail)
        return self.tail
