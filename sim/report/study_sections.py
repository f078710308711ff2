"""What the pages of comparisons, sweeps and searches share: how they list many results."""

from collections.abc import Mapping, Sequence
from typing import Any

from sim.report import numbers
from sim.report.charts import time_bars
from sim.report.document import Section, Table
from sim.report.phrases import settings_text, value_text, yes_or_no

Row = Mapping[str, Any]  # {settings, result} or {settings, error}
HEADERS = ("step time", "MFU", "communication", "tokens/s a device", "peak memory", "fits")
MOST_BARS = 32


def figures(result: Mapping[str, Any]) -> tuple[str, ...]:
    return (
        numbers.seconds(result["step_time_s"]),
        numbers.percent(result["mfu"]),
        numbers.percent(result["comm_share"]),
        f"{result['tokens_per_s_per_device']:,.0f}",
        numbers.gib(result["memory"]["peak_bytes"]),
        yes_or_no(result["memory"]["fits"]),
    )


def fits(row: Row) -> bool:
    return "result" in row and row["result"]["memory"]["fits"]


def step_time(row: Row) -> float:
    return float(row["result"]["step_time_s"])


def varied_keys(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row["settings"]))


def breakdowns(rows: Sequence[Row], names: Sequence[str]) -> Section:
    note = "The mean over devices."
    if len(rows) > MOST_BARS:
        note += f" The first {MOST_BARS} of {len(rows):,}."
    bars = time_bars(names[:MOST_BARS], [row["result"]["breakdown_s"] for row in rows[:MOST_BARS]])
    return Section("Where the time goes", note, [bars])


def results_table(rows: Sequence[Row]) -> Table:
    keys = varied_keys(rows)
    cells = [
        (str(number), *(value_text(row["settings"].get(key, "")) for key in keys), *figures(row["result"]))
        for number, row in enumerate(rows, 1)
    ]
    return Table(("#", *keys, *HEADERS), cells, left=len(keys) + 1)


def result_hover(row: Row) -> list[str]:
    shown = zip(HEADERS, figures(row["result"]), strict=True)
    return [settings_text(row["settings"]), *(f"{name}: {figure}" for name, figure in shown)]
