"""With even loads, an undisturbed weave takes the same course each time it comes to rest at the same piece.

It is at rest between two pieces, with no exchange in flight. Each such course is played once, then copied.
"""

from bisect import bisect_right
from sys import float_info
from typing import NamedTuple

import numpy as np

from sim.engine.cohort import EXCHANGE_COLUMNS, LOG_COLUMNS, Cohort
from sim.engine.program import Pieces, Task, Weave
from sim.engine.streams import Streams
from sim.spec.arrays import Floats

_LOG_TIMES = np.isin(LOG_COLUMNS, ("start", "work_end", "wire_end", "released")).astype(float)


class _Course(NamedTuple):
    """The lists have an entry for each rest."""

    cues: list[int]
    times: list[float]
    exchanges_before: list[int]
    log: Floats
    exchanges: Floats


class Echoes:
    def __init__(self, cohort: Cohort, pieces: Pieces) -> None:
        self._cohort, self._pieces = cohort, pieces
        self._rests: dict[tuple[Weave, int], tuple[_Course, int]] = {}

    def skip(self, weave: Weave, cue: int, stop: int, now: float, horizon: float) -> tuple[int, float]:
        """From a rest to the last one up to cue `stop` and the horizon. Returns its cue and time."""
        if (weave, cue) not in self._rests:
            self._play(weave, cue)
        course, first = self._rests[weave, cue]
        cues, times, before = course.cues, course.times, course.exchanges_before
        shift = now - times[first]
        last = min(bisect_right(times, horizon - shift), bisect_right(cues, stop)) - 1
        if last <= first:
            return cue, now
        flown = course.exchanges[before[first] : before[last]]
        # Every cue is either an exchange or a row of the log.
        rows = course.log[cue - cues[0] - before[first] : cues[last] - cues[0] - before[last]]
        self._cohort.log.frombytes((rows + shift * _LOG_TIMES).tobytes())
        self._cohort.exchanges.frombytes((flown + shift).tobytes())
        return cues[last], times[last] + shift

    def _play(self, weave: Weave, first: int) -> None:
        alone, cues, times, before = Cohort(), [first], [0.0], [0]

        def note_rest(weave: Weave, cue: int, stop: int, now: float, horizon: float) -> tuple[int, float]:
            cues.append(cue)
            times.append(now)
            before.append(len(alone.exchanges) // len(EXCHANGE_COLUMNS))
            return cue, now

        streams = Streams(alone, self._pieces, note_rest)
        streams.begin(Task("", (), 0, weave.first + first, weave.first + len(weave.cues), weave), 0.0)
        streams.catch_up(float_info.max / 2)
        course = _Course(cues, times, before, *alone.tables())
        self._rests |= {(weave, cue): (course, rest) for rest, cue in enumerate(cues)}
