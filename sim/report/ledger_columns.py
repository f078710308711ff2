"""The ledger's columns, for the terminal and the page to choose from."""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any

from sim.report import numbers

Row = dict[str, Any]

LABELS = ("operator", "phase", "dtype", "bound")
_CELLS: dict[str, Callable[[Row], str]] = {
    **{label: itemgetter(label) for label in LABELS},
    "FLOPs": lambda row: numbers.scaled(row["flops"]),
    "HBM bytes": lambda row: numbers.scaled(row["bytes"], "B"),
    "least bytes": lambda row: numbers.scaled(row["bytes_lower_bound"], "B"),
    "corrections": lambda row: numbers.scaled(row["bytes_corrections"], "B"),
    "FLOP/B": lambda row: f"{row['intensity']:,.0f}",
    "time": lambda row: numbers.seconds(row["time_s"]),
    "TFLOP/s": lambda row: f"{row['flops'] / row['time_s'] / numbers.TERA:,.0f}",
    "TB/s": lambda row: f"{row['bytes'] / row['time_s'] / numbers.TERA:.2f}",
    "of time": lambda row: numbers.percent(row["time_share"]),
}


def cells(headers: Sequence[str], rows: Iterable[Row]) -> list[list[str]]:
    """The text of these columns for each row of the ledger."""
    return [[_CELLS[header](row) for header in headers] for row in rows]
