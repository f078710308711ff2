"""The events of a trace for Perfetto: a process for each rank, and arrows between them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from sim.analysis.critical_path import CriticalPath
from sim.analysis.group_timeline import GroupTimeline, name_of
from sim.analysis.memory import Usage
from sim.analysis.result import Result
from sim.analysis.timeline import RECEIVE, SEND, locate, timelines
from sim.formats.chrome_trace.slices import (
    NANOSECOND,
    Event,
    Placement,
    arguments,
    nanoseconds,
    placement,
    thread_name,
)
from sim.spec.arrays import Floats

_PATH_THREAD, _PASS_THREAD = 1, 2


def events(result: Result, path: CriticalPath, ranks: Sequence[int]) -> Iterator[Event]:
    """The trace events of these ranks."""
    run, arrows = result.details.run, _Arrows()
    for rank, timeline in zip(ranks, timelines(run, ranks), strict=True):
        group, member = locate(run, rank)
        group_timeline, placed = GroupTimeline(run, group.index), placement(timeline, NANOSECOND)
        yield from _names(rank, group.pp_rank, np.unique(placed.thread).tolist())
        yield from _critical_path(rank, group_timeline, path)
        yield from _track(
            rank, _PASS_THREAD, "pass", map(name_of, group_timeline.actions), *group_timeline.action_times()
        )
        yield from _memory(rank, group_timeline, result.details.usage[group.index])
        for event in _operators(rank, timeline, placed):
            yield event
            if event["name"] in (SEND, RECEIVE):
                arrows.add(event, int(group.replicas[0]), member)
    yield from arrows.events()


def _names(rank: int, pp_rank: int, threads: list[int]) -> Iterator[Event]:
    about = {"ph": "M", "pid": rank, "tid": 0}
    yield about | {"name": "process_name", "args": {"name": f"rank {rank} (pipeline rank {pp_rank})"}}
    yield about | {"name": "process_sort_index", "args": {"sort_index": pp_rank}}
    names = {_PATH_THREAD: "critical path", _PASS_THREAD: "passes"}
    for thread, name in (names | {thread: thread_name(thread) for thread in threads}).items():
        yield about | {"tid": thread, "name": "thread_name", "args": {"name": name}}
        yield about | {"tid": thread, "name": "thread_sort_index", "args": {"sort_index": thread}}


def _critical_path(rank: int, group_timeline: GroupTimeline, path: CriticalPath) -> Iterator[Event]:
    tasks = [
        task
        for task in path.tasks
        if task.end > task.start
        and group_timeline.group.index in (task.transfer.members if task.transfer else (task.group,))
    ]
    names = (task.transfer.name if task.transfer else name_of(task.label) for task in tasks)
    start, end = np.array([(task.start, task.end) for task in tasks]).reshape(-1, 2).T
    return _track(rank, _PATH_THREAD, "critical path", names, start, end)


def _track(
    rank: int, thread: int, kind: str, names: Iterable[str], start: Floats, end: Floats
) -> Iterator[Event]:
    first, last = nanoseconds(start), nanoseconds(end)
    last[:-1] = np.minimum(last[:-1], first[1:])
    for name, ts, dur in zip(names, (first / 1000).tolist(), ((last - first) / 1000).tolist(), strict=True):
        yield {"ph": "X", "name": name, "cat": kind, "pid": rank, "tid": thread, "ts": ts, "dur": dur}


def _memory(rank: int, group_timeline: GroupTimeline, usage: Usage) -> Iterator[Event]:
    times, levels = group_timeline.memory(usage)
    for ts, level in zip((nanoseconds(times) / 1000).tolist(), levels.tolist(), strict=True):
        yield {"ph": "C", "name": "memory", "pid": rank, "tid": 0, "ts": ts, "args": {"bytes": round(level)}}


def _operators(rank: int, timeline: pd.DataFrame, placed: Placement) -> Iterator[Event]:
    start, end, threads = placed
    columns = (timeline["name"], timeline["kind"], threads, start / 1000, (end - start) / 1000)
    rows = zip(*(column.tolist() for column in columns), arguments(timeline), strict=True)
    for name, kind, thread, ts, dur, shown in rows:
        yield {
            "ph": "X",
            "name": name,
            "cat": kind,
            "pid": rank,
            "tid": thread,
            "ts": ts,
            "dur": dur,
            "args": shown,
        }


class _Arrows:
    """From each pipeline send to its receive. What travels is known by its replica and its pass."""

    def __init__(self) -> None:
        self._sends: defaultdict[tuple[int, str], dict[int, Event]] = defaultdict(
            dict
        )  # by member of the rank group
        self._receives: list[tuple[tuple[int, str], int, Event]] = []

    def add(self, event: Event, replica: int, member: int) -> None:
        output, where = (replica, event["args"]["pass"]), {"pid": event["pid"], "tid": event["tid"]}
        if event["name"] == SEND:
            self._sends[output][member] = where | {"ts": event["ts"]}
        else:
            self._receives.append((output, member, where | {"ts": round(event["ts"] + event["dur"] / 2, 3)}))

    def events(self) -> Iterator[Event]:
        """From the receiver's own peer if it is shown, or else from another rank of the sending group."""
        for number, (output, member, arrival) in enumerate(self._receives):
            if senders := self._sends.get(output):
                arrow = {"name": "pipeline", "cat": "pp", "id": number}
                yield arrow | {"ph": "s"} | senders.get(member, next(iter(senders.values())))
                yield arrow | {"ph": "f", "bp": "e"} | arrival
