"""A grid of what-ifs, as curves and a heat map."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from sim.report import numbers, palette
from sim.report.charts import Spec, axis, chart, hover, label, label_axis, plain, time_unit
from sim.report.document import Section, Table, Tile, page
from sim.report.numbers import GIB
from sim.report.phrases import settings_text, value_text
from sim.report.study_sections import (
    Row,
    breakdowns,
    fits,
    most_tokens,
    result_hover,
    results_table,
    step_time,
    varied_keys,
)
from sim.spec.units import DIMENSIONS

MOST_CURVES, MOST_LABELLED_CELLS = 8, 200


def sweep_page(name: str, rows: Sequence[Row]) -> str:
    """The HTML page of a sweep. Rows are {settings, result} or {settings, error}."""
    done, refused = [row for row in rows if "result" in row], [row for row in rows if "result" not in row]
    keys = varied_keys(rows)
    sections = []
    if done and keys:
        grid = _Grid(rows, keys)
        sections += [grid.curves(), grid.heat_map()]
    if done:
        names = [settings_text(row["settings"]) for row in done]
        sections += [breakdowns(done, names), Section("Points", table=results_table(done))]
    if refused:
        reasons = [(settings_text(row["settings"]), str(row["error"])) for row in refused]
        sections.append(Section("Points that cannot run", table=Table(("settings", "why"), reasons, left=2)))
    fitting = [row for row in done if fits(row)]
    tiles = [Tile("Points", f"{len(rows):,}", f"{len(fitting):,} fit in memory, {len(refused):,} cannot run")]
    if best := most_tokens(fitting or done):
        title = "Most tokens a second" + (", of those that fit" if fitting else "; none fits")
        step = numbers.seconds(step_time(best))
        tiles.append(Tile(title, f"{step} a step", settings_text(best["settings"])))
    return page(name, f"A sweep over {', '.join(keys)}", sections, tiles)


class _Grid:
    """A sweep's rows as lines: the key with most values runs across, and each mix of the others is a line."""

    def __init__(self, rows: Sequence[Row], keys: list[str]) -> None:
        values = {key: list(dict.fromkeys(value_text(r["settings"].get(key)) for r in rows)) for key in keys}
        self._key = max(keys, key=lambda key: len(values[key]))
        self._values = values[self._key]
        if sizes := _magnitudes(self._values):
            self._values = [value for _, value in sorted(zip(sizes, self._values, strict=True))]
        self._lines: dict[str, dict[str, Row]] = {}
        done = [row for row in rows if "result" in row]
        for row in done:
            others = {key: value for key, value in row["settings"].items() if key != self._key}
            line = self._lines.setdefault(settings_text(others), {})
            line[value_text(row["settings"].get(self._key))] = row
        self._unit, self._size = time_unit(max(map(step_time, done)))

    def curves(self) -> Section:
        measures: dict[str, Callable[[Row], float]] = {
            f"Step time ({self._unit})": lambda result: result["step_time_s"] / self._size,
            "MFU (%)": lambda result: 100 * result["mfu"],
            "Exposed communication (%)": lambda result: 100 * result["comm_share"],
            "Peak memory (GiB)": lambda result: result["memory"]["peak_bytes"] / GIB,
        }
        fastest = {name: min(map(step_time, line.values())) for name, line in self._lines.items()}
        kept = set(sorted(fastest, key=fastest.__getitem__)[:MOST_CURVES])
        names = [name for name in self._lines if name in kept]
        places, x = self._across()
        charts = [
            chart(
                [self._curve(name, index, places, measure) for index, name in enumerate(names)],
                x,
                axis(title, rangemode="tozero"),
                showlegend=len(names) > 1,
            )
            for title, measure in measures.items()
        ]
        note = "A hollow mark does not fit in memory."
        if len(names) < len(fastest):
            note += f" The {len(names)} fastest of {len(fastest):,} curves."
        return Section("Curves", note, charts, side_by_side=True)

    def heat_map(self) -> Section | None:
        if len(self._lines) == 1:
            return None
        cells = [[line.get(value) for value in self._values] for line in self._lines.values()]
        gap = 1 if max(len(cells), len(self._values)) <= 50 else 0
        trace = {
            "type": "heatmap",
            "z": [[step_time(row) / self._size if row else None for row in line] for line in cells],
            "text": [[_cell_text(row) if row else "" for row in line] for line in cells],
            "texttemplate": "%{text}" if len(cells) * len(self._values) <= MOST_LABELLED_CELLS else "",
            "hovertemplate": "%{text}<extra></extra>",
            "hoverongaps": False,
            "colorscale": "Cividis",
            "reversescale": True,
            "colorbar": {"title": {"text": f"Step time ({self._unit})", "side": "right"}, "thickness": 12},
            "xgap": gap,
            "ygap": gap,
        }
        x = label_axis(plain(self._key), self._values)
        y = label_axis("", list(self._lines), autorange="reversed")
        note = "A star marks a point that does not fit in memory; a blank one cannot run."
        return Section("Step time", note, [chart([trace], x, y, min(140 + 36 * len(cells), 720))])

    def _across(self) -> tuple[Sequence[float], Spec]:
        """Each value's x, and the axis. Numbers stand at their true distances, and words at equal ones."""
        x, sizes = label_axis(plain(self._key), self._values), _magnitudes(self._values)
        if not sizes:
            return range(len(self._values)), x
        scale = "log" if sizes[0] > 0 and sizes[-1] >= 8 * sizes[0] else "linear"
        return sizes, x | {"type": scale, "tickvals": [sizes[tick] for tick in x["tickvals"]]}

    def _curve(self, name: str, index: int, places: Sequence[float], measure: Callable[[Row], float]) -> Spec:
        line, marker = self._lines[name], palette.marker(index)
        points = {
            place: line[value] for place, value in zip(places, self._values, strict=True) if value in line
        }
        symbols = [marker["symbol"] if fits(row) else f"{marker['symbol']}-open" for row in points.values()]
        return {
            "x": list(points),
            "y": [measure(row["result"]) for row in points.values()],
            "name": label(name),
            "mode": "lines+markers",
            "line": {"color": marker["color"], "width": 1.5},
            "marker": {"symbol": symbols, "size": 9},
        } | hover(map(result_hover, points.values()))


def _cell_text(row: Row) -> str:
    time = numbers.seconds(step_time(row))
    return time if fits(row) else f"{time} *"


def _magnitudes(values: list[str]) -> list[float] | None:
    parsers: list[Callable[[str], float]] = [float, *(dimension.parse for dimension in DIMENSIONS)]
    for parse in parsers:
        with suppress(ValueError):
            return [parse(value) for value in values]
    return None
