"""Work that drains at a rate which may change."""

from collections.abc import Callable

from simpy import Environment, Event, Timeout


class Job:
    __slots__ = ("_alarm", "_done", "_due", "_env", "_timer", "rate")

    def __init__(self, env: Environment, work: float, rate: float, done: Callable[[], None]) -> None:
        now = env.now
        self._env, self._done, self.rate = env, done, rate
        self._due = now + work / rate
        self._arm(now)

    def set_rate(self, rate: float) -> None:
        now = self._env.now
        self._due = now + (self._due - now) * self.rate / rate
        self.rate = rate
        if self._due < self._alarm:  # a later end is noticed when the old timer rings
            self._arm(now)

    def cancel(self) -> None:
        self._timer: Event | None = None

    def _arm(self, now: float) -> None:
        self._alarm = due = self._due
        self._timer = timer = Timeout(self._env, due - now if due > now else 0.0)
        timer.callbacks.append(self._ring)

    def _ring(self, event: Event) -> None:
        if event is not self._timer:
            return
        if self._due > self._alarm:
            self._arm(self._env.now)
        else:
            self._timer = None
            self._done()
