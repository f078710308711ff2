"""Predicted against measured step times."""

from collections.abc import Callable, Sequence

from sim.fit.scoring import Row, mean_errors
from sim.report import numbers, palette
from sim.report.charts import Spec, axis, chart, hover, label_axis, log_axis
from sim.report.document import Section, Table, Tile, page

BAND = 0.1


def validate_page(rows: Sequence[Row]) -> str:
    """The HTML page of a validation.

    Rows hold id, source, moe, measured_s, predicted_s and error, which is a signed share.
    """
    done = [row for row in rows if row.get("predicted_s")]
    warnings = [f"{len(rows) - len(done):,} runs could not be simulated."] if len(done) < len(rows) else []
    families = {"dense": [row for row in done if not row["moe"]], "MoE": [row for row in done if row["moe"]]}
    tiles = [_tile(name, some) for name, some in {"all": done, **families}.items() if some]
    sections = [_charts(families), _worst_first(done)] if done else []
    return page("Predicted against measured", f"{len(done):,} training runs", sections, tiles, warnings)


def _charts(families: dict[str, list[Row]]) -> Section:
    note = f"The band is {BAND:.0%} either way. Above zero, the simulated step is too long."
    return Section("Step times", note, [_scatter(families), _by_source(families)], side_by_side=True)


def _worst_first(rows: list[Row]) -> Section:
    cells = [_cells(row) for row in sorted(rows, key=lambda row: -abs(row["error"]))]
    headers = ("run", "source", "measured", "predicted", "error")
    return Section("Runs, worst first", table=Table(headers, cells, left=2))


def _tile(name: str, rows: list[Row]) -> Tile:
    means, worst = mean_errors(rows), max(abs(row["error"]) for row in rows)
    remark = f"mean over sources of {len(rows):,} runs; bias {means['bias']:+.1%}, worst run {worst:.1%}"
    return Tile(f"Mean absolute error, {name}", numbers.percent(means["mean_abs_error"]), remark)


def _cells(row: Row) -> tuple[str, ...]:
    times = (numbers.seconds(row[key]) for key in ("measured_s", "predicted_s"))
    return (str(row["id"]), str(row["source"]), *times, f"{row['error']:+.1%}")


def _marks(families: dict[str, list[Row]], place: Callable[[Row], tuple[float, float]]) -> list[Spec]:
    traces = []
    for index, (name, rows) in enumerate(families.items()):
        if rows:
            x, y = zip(*map(place, rows), strict=True)
            texts = hover(
                (run, f"measured {measured}, predicted {predicted}: {error}")
                for run, _, measured, predicted, error in map(_cells, rows)
            )
            marker = palette.marker(index) | {"size": 7, "opacity": 0.65}
            traces.append({"x": x, "y": y, "name": name, "mode": "markers", "marker": marker} | texts)
    return traces


def _scatter(families: dict[str, list[Row]]) -> Spec:
    times = [row[key] for rows in families.values() for row in rows for key in ("measured_s", "predicted_s")]
    least, most = min(times), max(times)
    low, high = least / 2, most * 2
    guide = {"mode": "lines", "hoverinfo": "skip", "showlegend": False}
    band = {
        "x": [low, high, high, low],
        "y": [low * (1 + BAND), high * (1 + BAND), high * (1 - BAND), low * (1 - BAND)],
        "fill": "toself",
        "fillcolor": "rgba(138,146,158,0.22)",
        "line": {"width": 0},
    }
    exact = {"x": [low, high], "y": [low, high], "line": {"color": palette.GREY, "width": 1}}
    return chart(
        [band | guide, exact | guide, *_marks(families, lambda row: (row["measured_s"], row["predicted_s"]))],
        log_axis("Measured (s)", least, most),
        log_axis("Predicted (s)", least, most),
        520,
        showlegend=True,
    )


def _by_source(families: dict[str, list[Row]]) -> Spec:
    sources = sorted({str(row["source"]) for rows in families.values() for row in rows})
    place = {source: index for index, source in enumerate(sources)}
    band = {"type": "rect", "x0": -100 * BAND, "x1": 100 * BAND, "yref": "paper", "y0": 0, "y1": 1}
    return chart(
        _marks(families, lambda row: (100 * row["error"], place[str(row["source"])])),
        axis("Error (% of the measured time)"),
        label_axis("", sources, range=[len(sources) - 0.5, -0.5]) | {"showgrid": True},
        520,
        shapes=[band | {"fillcolor": palette.GREY, "opacity": 0.22, "line": {"width": 0}, "layer": "below"}],
        showlegend=True,
    )
