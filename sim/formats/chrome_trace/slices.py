"""A rank's operators as a trace viewer needs them: in whole ticks, on threads where none overlap."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sim.analysis.breakdown import TRAFFIC
from sim.spec.arrays import Floats, Ints

Event = dict[str, Any]
NANOSECOND, MICROSECOND = 1, 1000  # ticks
_STREAMS = ("compute", *TRAFFIC, "host")
_LANES = 1000  # thread numbers kept for each stream


class Placement(NamedTuple):
    """Where a timeline's rows are drawn, [row]: their start and end in whole ticks, and their thread."""

    start: Ints
    end: Ints
    thread: Ints


def nanoseconds(seconds: ArrayLike) -> Ints:
    """Seconds as whole nanoseconds."""
    whole: Ints = np.rint(np.asarray(seconds) * 1e9).astype(np.int64)
    return whole


def placement(timeline: pd.DataFrame, tick: int) -> Placement:
    """Place the rows on threads on which none overlap. A tick is this many nanoseconds."""
    start, end = (nanoseconds(timeline[column] / tick) for column in ("start_s", "end_s"))
    threads = np.zeros(len(timeline), np.int64)
    for number, stream in enumerate(_STREAMS, 1):
        mine = np.flatnonzero(timeline["stream"] == stream)
        # One operator's end and the next one's start are equal, but may have been rounded apart.
        rounded_apart = end[mine[:-1]] == start[mine[1:]] + 1
        end[mine[:-1][rounded_apart]] -= 1
        threads[mine] = number * _LANES + _lanes(start[mine], end[mine])
    return Placement(start, np.maximum(start, end), threads)


def _lanes(start: Ints, end: Ints) -> Ints:
    """Each slice takes the first lane that is free."""
    lanes = np.zeros(len(start), np.int64)
    if (start[1:] < end[:-1]).any():
        free_from: dict[int, int] = {}
        for index, (first, last) in enumerate(zip(start.tolist(), end.tolist(), strict=True)):
            lane = next((lane for lane, since in free_from.items() if since <= first), len(free_from))
            lanes[index], free_from[lane] = lane, last
    return lanes


def thread_name(thread: int) -> str:
    """A thread's name: its stream, and a number from its second lane on."""
    number, lane = divmod(thread, _LANES)
    stream = _STREAMS[number - 1]
    return f"{stream} {lane + 1}" if lane else stream


def arguments(timeline: pd.DataFrame) -> Iterator[Event]:
    """What a viewer shows of each operator."""
    labels = (timeline[name].tolist() for name in ("stage", "pass", "micro_batch", "layer"))
    amounts = (_whole(timeline[name].to_numpy()) for name in ("flops", "bytes"))
    for stage, kind, batch, layer, flops, size in zip(*labels, *amounts, strict=True):
        shown: Event = {"pass": f"{stage}{kind}{batch}"} if kind else {}
        if layer >= 0:
            shown["layer"] = layer
        shown["flops"], shown["bytes"] = flops, size
        yield shown


def _whole(amounts: Floats) -> Any:
    """Readers of JSON take integers only up to 64 bits."""
    rounded = np.rint(amounts)
    return (rounded.astype(np.int64) if rounded.max(initial=0) < 2**63 else rounded).tolist()
