"""A rank group's two streams, joined to SimPy's clock."""

from functools import partial
from math import inf

from simpy import Environment

from sim.engine.group_state import GroupState, Then
from sim.engine.job import Job
from sim.engine.tasks import OpTable, Task
from sim.engine.traffic import Launch
from sim.engine.two_streams import InFlight, TwoStreams


class OverlappedRunner:
    """Runs overlapped tasks.

    Undisturbed, it fast-forwards: it sleeps until the task can end at the earliest, then catches up on the
    streams' events. While other transfers are concurrent, its work and transfers are SimPy jobs.
    """

    def __init__(self, env: Environment, group: GroupState, table: OpTable, launch: Launch) -> None:
        self._group, self._launch, self.streams = group, launch, TwoStreams(group, table)
        self._working, self._fast_forward = Job(env, self._worked), Job(env, self._woken)
        self._then: Then | None = None  # None between tasks

    def run(self, task: Task, now: float, then: Then) -> None:
        """Start the task, and call `then` at its end."""
        self._then = then
        self.streams.begin(task, now)
        self._go_on(now)

    def work_clock(self, now: float) -> float:
        """The group's work clock, brought up to date."""
        if self._fast_forward.timer:
            self.streams.catch_up(now)
        return self._group.work_clock(now)

    def _go_on(self, now: float) -> None:
        if self._then and self.streams.finished:
            then, self._then, self._fast_forward.timer = self._then, None, None
            self._hand_over(now)
            then(now)
        elif self._then and not self._group.concurrent:
            self._working.timer, self._group.interrupt = None, self._interrupt
            self._fast_forward.start(now, self.streams.earliest_end(now) - now)
        else:
            self._hand_over(now)

    def _interrupt(self, now: float) -> None:
        self._fast_forward.timer = self._group.interrupt = None
        self.streams.catch_up(now)
        self._hand_over(now)
        if self.streams.finished:  # the task ends in an event of its own, once the other transfer has begun
            self._fast_forward.start(now, 0.0)

    def _hand_over(self, now: float) -> None:
        """Make SimPy jobs of the transfers and the work that are under way."""
        streams, group = self.streams, self._group
        for flight in (streams.background, streams.inline):
            if flight.end < inf:
                seconds = (flight.end - now) * flight.rate
                streams.let_go(flight, now)
                group.concurrent += 1  # even if it disturbs nothing: a fast-forward cannot know its end
                self._launch(now, flight.transfer, seconds, partial(self._transferred, flight))
        if streams.due < inf and not self._working.timer:
            group.start_work(self._working, now, streams.due - group.work_clock(now))

    def _woken(self, _: Job, now: float) -> None:
        self._group.interrupt = None
        self.streams.catch_up(now)
        self._go_on(now)

    def _worked(self, _: Job, now: float) -> None:
        self.streams.end_work(now)
        self._go_on(now)

    def _transferred(self, flight: InFlight, now: float) -> None:
        self._group.concurrent -= 1
        flight.done(now)
        self._go_on(now)
