"""The layouts that a search found, and what their speed costs in memory."""

from collections.abc import Sequence

from sim.report import numbers, palette
from sim.report.charts import Spec, axis, chart, hover, limit_line, time_unit
from sim.report.document import Section, Tile, page
from sim.report.numbers import GIB
from sim.report.phrases import settings_text
from sim.report.study_sections import Row, breakdowns, fits, result_hover, results_table, step_time

NUMBERED = 10


def search_page(name: str, rows: Sequence[Row]) -> str:
    """The HTML page of a search. Rows are {settings, result}; any with an error instead are left out."""
    ranked = sorted((row for row in rows if "result" in row), key=lambda row: (not fits(row), step_time(row)))
    warnings = [] if any(map(fits, ranked)) else ["No layout fits in memory."]
    if not ranked:
        return page(name, "A search for the fastest layouts", [], warnings=warnings)
    best, memory = ranked[0]["result"], ranked[0]["result"]["memory"]
    tiles = [
        Tile("Fastest step", numbers.seconds(best["step_time_s"]), f"of the {len(ranked):,} layouts below"),
        Tile("Its MFU", numbers.percent(best["mfu"]), f"{best['tflops_per_device']:,.0f} TFLOP/s a device"),
        Tile(
            "Its peak memory",
            numbers.gib(memory["peak_bytes"]),
            f"of {numbers.gib(memory['capacity_bytes'])}",
        ),
    ]
    note = "Of these layouts, none is both faster and smaller than one on the front. Numbers are the table's."
    sections = [
        Section("Time and memory", note, [_front_chart(ranked)]),
        breakdowns(ranked, [f"#{number + 1}" for number in range(len(ranked))]),
        Section("Layouts", table=results_table(ranked)),
    ]
    return page(name, f"Fastest layout: {settings_text(ranked[0]['settings'])}", sections, tiles, warnings)


def front(points: Sequence[tuple[float, float]]) -> list[int]:
    """The Pareto front: indices of the points that no other beats in both coordinates, by the first."""
    kept: list[int] = []
    for index in sorted(range(len(points)), key=points.__getitem__):
        if not kept or points[index][1] < points[kept[-1]][1]:
            kept.append(index)
    return kept


def _front_chart(rows: Sequence[Row]) -> Spec:
    results = [row["result"] for row in rows]
    unit, size = time_unit(max(result["step_time_s"] for result in results))
    points = [(result["memory"]["peak_bytes"] / GIB, result["step_time_s"] / size) for result in results]
    fitting = sum(result["memory"]["fits"] for result in results)
    best = front(points[:fitting])
    numbered = {*range(NUMBERED), *best}

    def marks(name: str, indices: Sequence[int], colour: str, symbol: str) -> Spec:
        return {
            "x": [points[index][0] for index in indices],
            "y": [points[index][1] for index in indices],
            "text": [f"#{index + 1}" if index in numbered else "" for index in indices],
            "name": name,
            "mode": "markers+text",
            "textposition": "top right",
            "marker": {"color": colour, "symbol": symbol, "size": 9},
        } | hover(result_hover(rows[index]) for index in indices)

    traces = [
        marks("fits", sorted(set(range(fitting)) - set(best)), palette.GREY, "circle"),
        marks("does not fit", range(fitting, len(rows)), palette.GREY, "circle-open"),
        marks("front", best, palette.SERIES[1], "diamond")
        | {"mode": "lines+markers+text", "line": {"shape": "hv"}},
    ]
    capacity = results[0]["memory"]["capacity_bytes"]
    limit = limit_line(f"capacity, {numbers.gib(capacity)}", x=capacity / GIB)
    return chart(traces, axis("Peak memory (GiB)"), axis(f"Step time ({unit})"), 420, shapes=[limit])
