"""What the pages of comparisons, sweeps and searches share: how they list many results."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sim.report import numbers
from sim.report.charts import time_bars
from sim.report.document import Section, Table
from sim.report.phrases import settings_text, value_text, yes_or_no

Row = Mapping[str, Any]  # {settings, result} or {settings, error}
HEADERS = ("step time", "MFU", "communication", "tokens/s a device", "peak memory", "fits")
MOST_BARS = 32


def figures(result: Mapping[str, Any]) -> tuple[str, ...]:
    """A result's figures as text, in the order of HEADERS."""
    return (
        numbers.seconds(result["step_time_s"]),
        numbers.percent(result["mfu"]),
        numbers.percent(result["comm_share"]),
        f"{result['tokens_per_s_per_device']:,.0f}",
        numbers.gib(result["memory"]["peak_bytes"]),
        yes_or_no(result["memory"]["fits"]),
    )


def fits(row: Row) -> bool:
    """Whether a row has a result that fits in memory."""
    return "result" in row and row["result"]["memory"]["fits"]


def step_time(row: Row) -> float:
    """A row's step time in seconds."""
    return float(row["result"]["step_time_s"])


def varied_keys(rows: Sequence[Row]) -> list[str]:
    """The keys in the rows' settings, in the order in which they first appear."""
    return list(dict.fromkeys(key for row in rows for key in row["settings"]))


def breakdowns(rows: Sequence[Row], names: Sequence[str]) -> Section:
    """The section with a bar of time by kind for each of the first MOST_BARS rows."""
    note = "The mean over devices."
    if len(rows) > MOST_BARS:
        note += f" The first {MOST_BARS} of {len(rows):,}."
    bars = time_bars(names[:MOST_BARS], [row["result"]["breakdown_s"] for row in rows[:MOST_BARS]])
    return Section("Where the time goes", note, [bars])


def most_tokens(rows: Iterable[Row]) -> Row | None:
    """The row with the most tokens a second; None if there are no rows."""
    return max(rows, key=lambda row: row["result"]["tokens_per_s"], default=None)


def results_table(rows: Sequence[Row]) -> Table:
    """A numbered table of the rows' settings and figures."""
    keys = varied_keys(rows)
    cells = [
        (str(number), *(value_text(row["settings"].get(key, "")) for key in keys), *figures(row["result"]))
        for number, row in enumerate(rows, 1)
    ]
    return Table(("#", *keys, *HEADERS), cells, left=len(keys) + 1)


def result_hover(row: Row) -> list[str]:
    """The lines of hover text for a row: its settings, then its figures."""
    shown = zip(HEADERS, figures(row["result"]), strict=True)
    return [settings_text(row["settings"]), *(f"{name}: {figure}" for name, figure in shown)]
