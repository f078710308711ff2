"""Work that drains at a rate which may change."""

from collections.abc import Callable

from simpy import Environment, Event, Timeout


class Job:
    """It may be started again once it has ended. Callers pass the time, which they have at hand."""

    __slots__ = ("_alarm", "_done", "_due", "_env", "rate", "timer")

    def __init__(self, env: Environment, done: Callable[["Job", float], None]) -> None:
        self._env, self._done = env, done
        self.timer: Event | None = None  # None unless it is running
        self.rate = 1.0

    def start(self, now: float, work: float, rate: float = 1.0) -> None:
        self.rate = rate
        self._due = self._alarm = now + (delay := work / rate if work > 0 else 0.0)
        self.timer = timer = Timeout(self._env, delay)
        timer.callbacks.append(self._ring)

    def set_rate(self, now: float, rate: float) -> None:
        if not self.timer:
            self.rate = rate
            return
        left = (self._due - now) * self.rate
        self._due, self.rate = now + left / rate, rate
        if self._due < self._alarm:  # a later end is noticed when the old timer rings
            self.start(now, left, rate)

    def _ring(self, event: Event) -> None:
        if event is self.timer:
            now = self._alarm
            if self._due > now:
                self.start(now, (self._due - now) * self.rate, self.rate)
            else:
                self.timer = None
                self._done(self, now)
