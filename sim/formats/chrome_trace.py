"""Chrome trace JSON: one file for Perfetto, or one for each rank for HolisticTraceAnalysis."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import orjson
import pandas as pd

from sim.analysis.breakdown import TRAFFIC
from sim.analysis.course import Course, name_of
from sim.analysis.critical_path import CriticalPath, critical_path, main_places, pacing_rank
from sim.analysis.result import Result
from sim.analysis.spans import Run
from sim.analysis.timeline import RECEIVE, SEND, check_ranks, locate, timelines
from sim.formats.output import open_output
from sim.schedule.action import Action
from sim.spec.arrays import Floats, Ints
from sim.spec.errors import ScenarioError

Event = dict[str, Any]
MOST_OPERATORS = 10_000_000  # about 2 GB of JSON
MOST_EXTRA_RANKS = 16
_STREAMS = ("compute", *TRAFFIC)
_PATH_THREAD, _PASS_THREAD = 1, 2
_LANES = 1000  # thread numbers kept for each stream
_BATCH = 20_000


def default_ranks(run: Run, path: CriticalPath) -> list[int]:
    """One at each position, and one of each other cohort that the critical path goes through."""
    places = main_places(run, path)
    others = sorted(set(path.by_cohort) - {place.index for place in places}, key=lambda c: -path.by_cohort[c])
    places += [run.plan.setting.places[cohort] for cohort in others[:MOST_EXTRA_RANKS]]
    return sorted(pacing_rank(run, place) for place in places)


def write_chrome_trace(file: str | Path, result: Result, ranks: Iterable[int] | None = None) -> None:
    """A name that ends in .gz is compressed."""
    run = result.details.run
    path = critical_path(run)
    shown = _checked(run, default_ranks(run, path) if ranks is None else ranks)
    header = {
        "displayTimeUnit": "ms",
        "otherData": {"scenario": result.name, "step_time_s": result.step_time_s},
    }
    _write(Path(file), orjson.dumps(header), _Perfetto(result, path, shown).events())


def write_hta_traces(folder: str | Path, result: Result, ranks: Iterable[int] | None = None) -> list[Path]:
    """Returns the files, `rank-N.json`."""
    run = result.details.run
    shown = _checked(run, default_ranks(run, critical_path(run)) if ranks is None else ranks)
    Path(folder).mkdir(exist_ok=True)
    files = [Path(folder) / f"rank-{rank}.json" for rank in shown]
    for rank, file, table in zip(shown, files, timelines(run, shown), strict=True):
        # HTA finds the rank by a text search that needs the space after the colon.
        header = f'{{"distributedInfo": {{"rank": {rank}, "world_size": {run.scenario.cluster.devices}}}}}'
        _write(file, header.encode(), _hta_kernels(table))
    return files


def _checked(run: Run, ranks: Iterable[int]) -> list[int]:
    shown, operators = sorted(set(map(int, ranks))), 0
    check_ranks(run.scenario, shown)
    for count, rank in enumerate(shown):
        score = run.plan.costing.scores[locate(run, rank)[0].index]
        for passage, _ in map(score.version_of, score.agenda.numbers):
            operators += sum(len(part.beat.kernels) for piece in passage.template.pieces for part in piece)
        if operators > MOST_OPERATORS:
            way_out = (
                f"name at most {count} with --ranks" if count else "trace a smaller training.global_batch"
            )
            raise ScenarioError(
                f"{len(shown):,} ranks are past a trace's limit of {MOST_OPERATORS:,} operators; {way_out}"
            )
    return shown


def _write(file: Path, header: bytes, events: Iterator[Event]) -> None:
    """In batches, so that memory does not grow with the trace."""
    packed = file.suffix.lower() == ".gz"
    with open_output(file) as raw, gzip.GzipFile("", "wb", 1, raw, 0) if packed else nullcontext(raw) as out:
        out.write(header[:-1] + b',"traceEvents":[')
        separator = b"\n"
        while batch := list(islice(events, _BATCH)):
            out.write(separator + orjson.dumps(batch)[1:-1])
            separator = b",\n"
        out.write(b"\n]}\n")


def _nanoseconds(seconds: Any) -> Ints:
    whole: Ints = np.rint(np.asarray(seconds) * 1e9).astype(np.int64)
    return whole


def _placed(table: pd.DataFrame, tick: int = 1) -> tuple[Ints, Ints, Ints]:
    """Start and end in whole ticks of nanoseconds, and a thread on which no two slices overlap."""
    start, end = (_nanoseconds(table[column] / tick) for column in ("start_s", "end_s"))
    threads = np.zeros(len(table), np.int64)
    for number, stream in enumerate(_STREAMS, 1):
        mine = np.flatnonzero(table["stream"] == stream)
        # One operator's end and the next one's start are equal, but may have been rounded apart.
        end[mine[:-1]] -= end[mine[:-1]] == start[mine[1:]] + 1
        threads[mine] = number * _LANES + _lanes(start[mine], end[mine])
    return start, np.maximum(start, end), threads


def _lanes(start: Ints, end: Ints) -> Ints:
    lanes = np.zeros(len(start), np.int64)
    if (start[1:] < end[:-1]).any():
        free: list[int] = []
        for index, (first, last) in enumerate(zip(start.tolist(), end.tolist(), strict=True)):
            lanes[index] = lane = next((n for n, since in enumerate(free) if since <= first), len(free))
            free[lane : lane + 1] = [last]
    return lanes


def _arguments(table: pd.DataFrame) -> Iterator[Event]:
    columns = ("stage", "pass", "micro_batch", "layer", "flops", "bytes")
    for stage, kind, batch, layer, flops, size in zip(
        *(table[name].tolist() for name in columns), strict=True
    ):
        arguments: Event = {"pass": f"{stage}{kind}{batch}"} if kind else {}
        if layer >= 0:
            arguments["layer"] = layer
        yield arguments | {"flops": round(flops), "bytes": round(size)}


def _hta_kernels(table: pd.DataFrame) -> Iterator[Event]:
    """HTA takes whole microseconds, and knows a transfer by its name alone."""
    table = table[table["kind"] != "host"]
    placed = (column.tolist() for column in _placed(table, 1000))
    for name, kind, start, end, thread, arguments in zip(
        table["name"].tolist(), table["kind"].tolist(), *placed, _arguments(table), strict=True
    ):
        yield {
            "ph": "X",
            "cat": "kernel",
            "name": f"ncclDevKernel_{name}" if kind in TRAFFIC else name,
            "pid": 0,
            "tid": thread,
            "ts": start,
            "dur": end - start,
            "args": arguments | {"stream": thread},
        }


class _Perfetto:
    def __init__(self, result: Result, path: CriticalPath, ranks: Sequence[int]) -> None:
        self._details, self._run, self._path, self._ranks = result.details, result.details.run, path, ranks
        # For each output that is sent: the members of its cohort, each with where the send is drawn.
        self._sends: dict[tuple[object, ...], dict[int, Event]] = {}
        self._receives: list[tuple[tuple[object, ...], int, Event]] = []

    def events(self) -> Iterator[Event]:
        for rank, table in zip(self._ranks, timelines(self._run, self._ranks), strict=True):
            place, member = locate(self._run, rank)
            course, (start, end, threads) = Course(self._run, place.index), _placed(table)
            yield from self._names(rank, place.position, np.unique(threads).tolist())
            yield from self._critical(rank, course)
            yield from _slices(
                rank, _PASS_THREAD, "pass", map(name_of, course.actions), *course.action_times()
            )
            yield from self._memory(rank, course)
            columns = (table["name"], table["kind"], threads, start / 1000, (end - start) / 1000)
            for name, kind, thread, ts, dur, args in zip(
                *(c.tolist() for c in columns), _arguments(table), strict=True
            ):
                event = {
                    "ph": "X",
                    "name": name,
                    "cat": kind,
                    "pid": rank,
                    "tid": thread,
                    "ts": ts,
                    "dur": dur,
                }
                event["args"] = args
                yield event
                if name in (SEND, RECEIVE):
                    output = (int(place.replicas[0]), args["pass"])
                    self._note(name, output, member, {"pid": rank, "tid": thread}, ts, dur)
        yield from self._arrows()

    @staticmethod
    def _names(rank: int, position: int, threads: list[int]) -> Iterator[Event]:
        about = {"ph": "M", "pid": rank, "tid": 0}
        yield about | {"name": "process_name", "args": {"name": f"rank {rank} (position {position})"}}
        yield about | {"name": "process_sort_index", "args": {"sort_index": position}}
        names = {_PATH_THREAD: "critical path", _PASS_THREAD: "passes"}
        for thread in threads:
            stream, lane = divmod(thread, _LANES)
            names[thread] = _STREAMS[stream - 1] + f" {lane + 1}" * (lane > 0)
        for thread, name in names.items():
            yield about | {"tid": thread, "name": "thread_name", "args": {"name": name}}
            yield about | {"tid": thread, "name": "thread_sort_index", "args": {"sort_index": thread}}

    def _critical(self, rank: int, course: Course) -> Iterator[Event]:
        tasks = [
            task
            for task in self._path.tasks
            if task.end > task.start
            and course.place.index in (task.transfer.members if task.transfer else (task.cohort,))
        ]
        names = (task.transfer.name if task.transfer else name_of(cast(Action, task.label)) for task in tasks)
        start, end = np.array([(task.start, task.end) for task in tasks]).reshape(-1, 2).T
        return _slices(rank, _PATH_THREAD, "critical path", names, start, end)

    def _memory(self, rank: int, course: Course) -> Iterator[Event]:
        times, levels = course.memory(self._details.usage[course.place.index])
        for ts, level in zip((_nanoseconds(times) / 1000).tolist(), levels.tolist(), strict=True):
            yield {
                "ph": "C",
                "name": "memory",
                "pid": rank,
                "tid": 0,
                "ts": ts,
                "args": {"bytes": round(level)},
            }

    def _note(
        self, name: str, output: tuple[object, ...], member: int, where: Event, ts: float, dur: float
    ) -> None:
        if name == SEND:
            self._sends.setdefault(output, {})[member] = where | {"ts": ts}
        else:
            self._receives.append((output, member, where | {"ts": round(ts + dur / 2, 3)}))

    def _arrows(self) -> Iterator[Event]:
        """From the receiver's own peer if it is shown, or else from another rank of the sending cohort."""
        for number, (output, member, arrival) in enumerate(self._receives):
            if senders := self._sends.get(output):
                arrow = {"name": "pipeline", "cat": "pp", "id": number}
                yield arrow | {"ph": "s"} | senders.get(member, next(iter(senders.values())))
                yield arrow | {"ph": "f", "bp": "e"} | arrival


def _slices(
    rank: int, thread: int, kind: str, names: Iterable[str], start: Floats, end: Floats
) -> Iterator[Event]:
    first, last = _nanoseconds(start), _nanoseconds(end)
    last[:-1] = np.minimum(last[:-1], first[1:])
    for name, ts, dur in zip(names, (first / 1000).tolist(), ((last - first) / 1000).tolist(), strict=True):
        yield {"ph": "X", "name": name, "cat": kind, "pid": rank, "tid": thread, "ts": ts, "dur": dur}
