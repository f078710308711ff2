"""A cohort's compute stream and its exchanges, as tasks."""

from sim.engine.program import Task
from sim.schedule.action import Action
from sim.schedule.score import Score
from sim.schedule.setting import Place
from sim.schedule.templates import Cue


class Stream:
    """The tasks of one cohort, as they are appended."""

    def __init__(self, place: Place, score: Score, start: Task, tasks: list[Task]) -> None:
        self.place, self._score, self._tasks = place, score, tasks
        self.tail = start
        self.gates: list[Task] = []  # what the next task on the compute stream waits for
        self.bubbles: list[tuple[Task, Task]] = []  # waits for another stage: from one's end to the other's
        self._exchange: list[Task] = []
        self._cued: list[Task] = []

    def begin(self, action: Action) -> list[Cue]:
        self._action, self._cued = action, []
        self._passage, self._version = self._score.versions[action]
        return self._passage.template.cues

    def wait_for_stage(self, task: Task) -> None:
        self.gates.append(task)
        self.bubbles.append((self.tail, task))

    def play(self, cues: list[Cue]) -> None:
        passage, version, action, cued = self._passage, self._version, self._action, self._cued
        base, cohort = passage.first + version * len(passage.transfers), self.place.index
        if not passage.template.woven:
            cues = [Cue(cues[0].first, cues[-1].stop)]
        for first, stop, mode, needs in cues:
            if mode == "exchange":
                assert needs is not None
                task = Task(action, (cued[needs], *self._exchange), -1, base + first, base + stop)
                task.transfer, task.seconds = passage.transfers[first], passage.wire.item(version, first)
                self._exchange = [task]
            else:
                after: tuple[Task, ...] = (self.tail,) if needs is None else (self.tail, cued[needs])
                if self.gates:
                    after += tuple(self.gates)
                    self.gates = []
                self.tail = task = Task(action, after, cohort, base + first, base + stop, mode == "loose")
                if task.loose and first in passage.by_rank:
                    task.by_rank = passage.by_rank[first][version % len(passage.by_rank[first])]
            cued.append(task)
            self._tasks.append(task)

    def settled(self) -> Task:
        """A task that ends when the compute stream is free."""
        if self.gates:
            self.tail, self.gates = Task("meeting", [self.tail, *self.gates]), []
            self._tasks.append(self.tail)
        return self.tail
