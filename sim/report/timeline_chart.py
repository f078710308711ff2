"""The pipeline's timeline, packed for templates/timeline.js."""

import math
from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from sim.analysis.course import Course, Role, name_of
from sim.analysis.critical_path import CriticalPath, cohort_of, main_places
from sim.analysis.spans import Run, rank_intervals
from sim.engine.program import Task
from sim.orders.action import Action
from sim.report import palette
from sim.report.charts import LEGEND, Spec, axis, chart, label_axis, time_unit
from sim.report.document import Section
from sim.report.phrases import MEANINGS
from sim.spec.arrays import Floats, Ints

MOST_SLICES = 100_000  # of passes, and of transfers; past it, neighbours are joined
MOST_PIECES = 110_000  # past it, zooming in shows only passes
_SEVERAL = "several, joined"
_STYLES = {
    "forward": (palette.FORWARD, "black"),
    "backward": (palette.BACKWARD, "white"),
    "forward and backward": (palette.KINDS["compute"], "white"),
} | {
    kind: (colour, "white" if kind in ("optimizer", "host", "cp", "dp") else "black")
    for kind, colour in palette.KINDS.items()
}
_STYLE = {name: number for number, name in enumerate(_STYLES)}


class Slices(NamedTuple):
    start: Floats
    end: Floats
    row: Ints
    style: Ints
    name: Ints

    def take(self, which: Any) -> "Slices":
        return Slices(*(column[which] for column in self))


def timeline_section(run: Run, path: CriticalPath) -> Section:
    places, step, drawing = main_places(run, path), run.outcome.end, _Drawing()
    courses = [Course(run, place.index) for place in places]
    whole = {
        "passes": _joined(each for course in courses for each in drawing.passes(course)),
        "transfers": _joined(each for course in courses for each in drawing.transfers(course)),
        "path": _path(run, path),
    }
    parts = {name: _thinned(slices, drawing.number(_SEVERAL)) for name, slices in whole.items()}
    parts["pieces"] = _pieces(drawing, courses)
    names, parts = _used_names(list(drawing.names), parts)
    unit, size = time_unit(step)
    drawn = _joined(slices for name, slices in parts.items() if name != "path")
    spec = {name: _packed(slices, size) for name, slices in parts.items()} | {
        "chart": _axes(len(places), step / size, unit, drawn),
        "names": names,
        "styles": [(name, *colours) for name, colours in _STYLES.items()],
        "rows": len(places),
        "step": step / size,
        "unit": size,
    }
    return Section("Timeline", _note(run, len(parts["pieces"].start) > 0, _SEVERAL in names), timeline=spec)


def _note(run: Run, detailed: bool, thinned: bool) -> str:
    note = (
        "Each position has a lane for compute, with communication under it; white is idle. 3F7 is stage 3's "
        "forward pass of micro-batch 7. Drag to zoom, and double-click to go back. "
    )
    note += "Up close, passes open into layers." if detailed else "For single layers, use --trace."
    if thinned:
        note += " Slices are so many that neighbours are joined."
    if len(run.plan.setting.classes) > 1:
        note += " Replicas differ; this one holds most of the critical path."
    return note


def _pieces(drawing: "_Drawing", courses: list[Course]) -> Slices:
    """All of them, or none."""
    found: list[Slices] = []
    for course in courses:
        found += drawing.pieces(course)
        if sum(len(each.start) for each in found) > MOST_PIECES:
            return _joined([])
    return _joined(found)


class _Drawing:
    def __init__(self) -> None:
        self.names: dict[str, int] = {}

    def number(self, name: str) -> int:
        return self.names.setdefault(name, len(self.names))

    def passes(self, course: Course) -> Iterator[Slices]:
        names = [self.number(name_of(action)) for action in course.actions]
        yield _slices(course, *course.action_times(), list(map(_style_of, course.actions)), names)

    def pieces(self, course: Course) -> Iterator[Slices]:
        """As a rank of mean load sees them."""
        score, spans, role = course.score, course.spans, course.role
        begin, busy_from, end = rank_intervals(spans, score.stall[role], score.mean[spans.piece])
        again = busy_from + (end - busy_from) * score.recompute_share[role]
        names = np.array([self.number(_describe(each)) for each in course.roles])[role]
        styles = np.array([_style_of_role(each) for each in course.roles])[role]
        waited = np.minimum(spans.work_end, np.append(begin[1:], np.inf))
        yield _slices(course, begin, busy_from, _STYLE["host"], self.number(MEANINGS["host"]))
        yield _slices(course, busy_from, again, _STYLE["recompute"], names)
        yield _slices(course, again, end, styles, names)
        yield _slices(course, end, waited, _STYLE["imbalance"], self.number(MEANINGS["imbalance"]))

    def transfers(self, course: Course) -> Iterator[Slices]:
        own = course.score.pieces.transfers
        styles = np.array([_STYLE[each.kind] if each else 0 for each in own])[course.role]
        names = np.array([self.number(each.name if each else "") for each in own])[course.role]
        yield _slices(course, course.spans.start, course.spans.wire_end, styles, names)
        beside = [
            (task.start, task.end, _STYLE[task.transfer.kind], self.number(task.transfer.name))
            for task in course.run.beside(course.place.index)
            if task.transfer
        ]
        if beside:
            yield _slices(course, *map(np.array, zip(*beside, strict=True)))


def _style_of(action: Action) -> int:
    if len(action) == 1:
        return _STYLE["forward" if action[0].kind == "F" else "backward"]
    return _STYLE["forward and backward" if action else "optimizer"]


def _style_of_role(role: Role) -> int:
    if not role.passage.form:
        return _STYLE["optimizer"]
    return _STYLE["forward" if role.passage.form[role.side][1] == "F" else "backward"]


def _describe(role: Role) -> str:
    kernels = [timed.kernel for part in role.piece for timed in part.beat.kernels]
    parts = ", ".join(dict.fromkeys(kernel.name.partition(".")[0] for kernel in kernels))
    return f"layer {role.layer}: {parts}" if role.layer >= 0 else parts


def _slices(course: Course, start: Floats, end: Floats, style: Any, name: Any) -> Slices:
    columns = np.broadcast_arrays(start, end, course.place.position, style, name)
    return Slices(*columns).take(end - start > 1e-9 * course.run.outcome.end)


def _joined(parts: Iterable[Slices]) -> Slices:
    empty = Slices(*(np.empty(0, dtype) for dtype in (float, float, int, int, int)))
    return Slices(*map(np.concatenate, zip(empty, *parts, strict=True)))


def _path(run: Run, path: CriticalPath) -> Slices:
    """One slice for each stay at a position."""
    places = run.plan.setting.places
    tasks: list[Task] = [task for task in path.tasks if task.end > task.start]
    rows = np.array([places[cohort_of(task)].position for task in tasks])
    firsts = np.flatnonzero(np.diff(rows, prepend=-1))
    start = np.array([tasks[first].start for first in firsts])
    unused = np.zeros_like(firsts)
    return Slices(start, np.append(start[1:], run.outcome.end), rows[firsts], style=unused, name=unused)


def _thinned(slices: Slices, joined_name: int) -> Slices:
    """Join runs of one row and style into one slice each, as long as their sum, so that density is kept."""
    if len(slices.start) <= MOST_SLICES:
        return slices
    slices = slices.take(np.lexsort((slices.start, slices.style, slices.row)))
    every = math.ceil(len(slices.start) / MOST_SLICES)
    changes = np.diff(slices.row * len(_STYLES) + slices.style, prepend=-1) != 0
    firsts = np.flatnonzero(changes | (np.arange(len(changes)) % every == 0))
    kept, lengths = slices.take(firsts), np.add.reduceat(slices.end - slices.start, firsts)
    kept = kept._replace(end=kept.start + lengths, name=np.full(len(firsts), joined_name))
    return kept.take(np.argsort(kept.start))


def _used_names(names: list[str], parts: dict[str, Slices]) -> tuple[list[str], dict[str, Slices]]:
    used = np.unique(np.concatenate([slices.name for slices in parts.values()]))
    renumbered = {key: each._replace(name=np.searchsorted(used, each.name)) for key, each in parts.items()}
    return [names[number] for number in used], renumbered


def _packed(slices: Slices, unit: float) -> dict[str, tuple[str, str]]:
    columns = {"start": slices.start / unit, "length": (slices.end - slices.start) / unit}
    columns = {name: column.astype(np.float32) for name, column in columns.items()}
    for name in ("row", "style", "name"):
        whole = getattr(slices, name)
        columns[name] = whole.astype(np.min_scalar_type(whole.max(initial=0)))
    return {name: (each.dtype.name, b64encode(each.tobytes()).decode()) for name, each in columns.items()}


def _axes(rows: int, step: float, unit: str, drawn: Slices) -> Spec:
    nowhere = {"x": [None], "y": [None], "hoverinfo": "skip"}
    legend: list[Spec] = [
        nowhere
        | {"name": name, "mode": "markers", "marker": {"color": colour, "symbol": "square", "size": 12}}
        for name, (colour, _) in _STYLES.items()
        if (drawn.style == _STYLE[name]).any()
    ]
    legend.append(
        nowhere | {"name": "critical path", "mode": "lines", "line": {"color": "black", "width": 2}}
    )
    x = axis(f"Time ({unit})", range=[0, step], autorangeoptions={"minallowed": 0, "maxallowed": step})
    y = label_axis("Position", list(map(str, range(rows))), range=[rows - 0.5, -0.5], fixedrange=True)
    roomy = min(64 * rows, 320)  # for a short pipeline; a long one has 28 pixels a row
    lanes_height = min(max(110, roomy, 28 * rows), 1200)
    return chart(
        legend,
        x | {"showgrid": False, "zeroline": False, "ticks": "outside", "automargin": False},
        y | {"automargin": False},
        100 + lanes_height,
        margin={"l": 56, "r": 16, "t": 52, "b": 48, "autoexpand": False},
        legend=LEGEND | {"itemclick": False, "itemdoubleclick": False},
        hovermode=False,
        showlegend=True,
    )
