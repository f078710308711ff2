"""Who keeps the time of a cohort's two streams.

Undisturbed, it coasts: it sleeps until the task can end at the earliest, then catches up on its own events
with no timeout for any. While it has visitors, its work and transfers are jobs of the engine.
"""

from functools import partial
from math import inf

from simpy import Environment

from sim.engine.cohort import Cohort, Then
from sim.engine.echoes import Echoes
from sim.engine.job import Job
from sim.engine.program import Pieces, Task
from sim.engine.streams import Lane, Streams
from sim.engine.traffic import Launch


class Weaver:
    def __init__(self, env: Environment, cohort: Cohort, pieces: Pieces, launch: Launch) -> None:
        self._cohort, self._launch = cohort, launch
        self.streams = Streams(cohort, pieces, Echoes(cohort, pieces).skip)
        self._working, self._coasting = Job(env, self._worked), Job(env, self._woken)
        self._then: Then | None = None  # None between tasks

    def play(self, task: Task, now: float, then: Then) -> None:
        self._then = then
        self.streams.begin(task, now)
        self._go_on(now)

    def work_clock(self, now: float) -> float:
        if self._coasting.timer:
            self.streams.catch_up(now)
        return self._cohort.work_clock(now)

    def _go_on(self, now: float) -> None:
        if self._then and self.streams.finished:
            then, self._then, self._coasting.timer = self._then, None, None
            self._hand_over(now)
            then(now)
        elif self._then and not self._cohort.visitors:
            self._working.timer, self._cohort.on_visit = None, self._stop_coasting
            self._coasting.start(now, self.streams.earliest_end(now) - now)
        else:
            self._hand_over(now)

    def _stop_coasting(self, now: float) -> None:
        self._coasting.timer = self._cohort.on_visit = None
        self.streams.catch_up(now)
        self._hand_over(now)
        if self.streams.finished:  # the task ends in an event of its own, once the visitor has set off
            self._coasting.start(now, 0.0)

    def _hand_over(self, now: float) -> None:
        """Make jobs of the transfers and the work that are under way."""
        streams, cohort = self.streams, self._cohort
        for lane in (streams.exchange, streams.inline):
            if lane.end < inf:
                seconds = (lane.end - now) * lane.rate
                streams.let_go(lane, now)
                cohort.visitors += 1  # even one that disturbs nothing: a coast cannot know when it lands
                self._launch(now, lane.transfer, seconds, partial(self._landed, lane))
        if streams.due < inf and not self._working.timer:
            cohort.start_work(self._working, now, streams.due - cohort.work_clock(now))

    def _woken(self, _: Job, now: float) -> None:
        self._cohort.on_visit = None
        self.streams.catch_up(now)
        self._go_on(now)

    def _worked(self, _: Job, now: float) -> None:
        self.streams.end_work(now)
        self._go_on(now)

    def _landed(self, lane: Lane, now: float) -> None:
        self._cohort.visitors -= 1
        lane.landed(now)
        self._go_on(now)
