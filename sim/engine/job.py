"""Work that drains at a rate which may change."""

from collections.abc import Callable

from simpy import Environment, Event, Timeout


class Job:
    """A SimPy timeout whose rate can change. It calls `done` at its end, and may then be started again."""

    __slots__ = ("_done", "_due", "_env", "_timer_at", "rate", "timer")

    def __init__(self, env: Environment, done: Callable[["Job", float], None]) -> None:
        self._env, self._done = env, done
        self.timer: Event | None = None  # None unless it is running
        self.rate = 1.0

    def start(self, now: float, work: float, rate: float = 1.0) -> None:
        """Begin this many seconds of work, at this share of full speed."""
        self.rate = rate
        self._due = self._timer_at = now + (delay := work / rate if work > 0 else 0.0)
        self.timer = timer = Timeout(self._env, delay)
        timer.callbacks.append(self._fire)

    def set_rate(self, now: float, rate: float) -> None:
        """Go on at this share of full speed."""
        if not self.timer:
            self.rate = rate
            return
        left = (self._due - now) * self.rate
        self._due, self.rate = now + left / rate, rate
        if self._due < self._timer_at:  # a later end is noticed when the old timer fires
            self.start(now, left, rate)

    def _fire(self, event: Event) -> None:
        if event is self.timer:
            now = self._timer_at
            if self._due > now:
                self.start(now, (self._due - now) * self.rate, self.rate)
            else:
                self.timer = None
                self._done(self, now)
