"""The ledger on a terminal."""

from collections import defaultdict

from rich.console import Console
from rich.table import Table

from sim.analysis.kernel_questions import answers
from sim.analysis.result import Result
from sim.report import numbers
from sim.report.ledger_columns import LABELS, Row, cells
from sim.report.phrases import describe_layout
from sim.report.terminal import table

_HEADERS = (*LABELS, "FLOPs", "least bytes", "corrections", "FLOP/B", "time", "of time")


def print_ledger(out: Console, result: Result, rows: list[Row]) -> None:
    """Print the ledger's rows, its totals by family and by traffic, and the answers drawn from it."""
    out.print(f"{result.name}: {describe_layout(result.scenario)}\n")
    title = "One call on one device (for routed experts: the mean expert, rows as run)"
    out.print(table(_HEADERS, cells(_HEADERS, rows), len(LABELS), title))
    ridge, bits = min(row["ridge"] for row in rows), 8 * result.scenario.training.element_bytes
    out.print(f"The ridge is at {ridge:,.0f} FLOP/B in {bits} bits.\n")
    out.print(_families(rows))
    for title, totals in (("HBM", result.hbm_bytes), ("Network", result.network_bytes)):
        listed = ", ".join(f"{key} {numbers.scaled(size, 'B')}" for key, size in totals.items())
        out.print(f"\n{title} traffic of the step and cluster: {listed}")
    for question, answer in answers(result, rows):
        out.print(f"\n{question}", style="bold")
        out.print(answer)


def _families(rows: list[Row]) -> Table:
    flops: defaultdict[str, float] = defaultdict(float)
    time: defaultdict[str, float] = defaultdict(float)
    for row in rows:
        flops[row["family"]] += row["flops_share"]
        time[row["family"]] += row["time_share"]
    ranked = sorted(time, key=lambda family: -time[family])
    shares = [(family, numbers.percent(flops[family]), numbers.percent(time[family])) for family in ranked]
    return table(("family", "of FLOPs", "of kernel time"), shares)
