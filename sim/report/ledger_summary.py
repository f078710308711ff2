"""The ledger on a terminal."""

from collections import defaultdict
from typing import Any

from rich.console import Console

from sim.analysis.kernel_questions import answers
from sim.analysis.result import Result
from sim.report import numbers
from sim.report.run_summary import describe_layout
from sim.report.terminal import table


def print_ledger(out: Console, result: Result, rows: list[dict[str, Any]]) -> None:
    out.print(f"{result.name}: {describe_layout(result.scenario)}\n")
    headers = (
        "operator",
        "phase",
        "dtype",
        "bound",
        "FLOPs",
        "least bytes",
        "corrections",
        "FLOP/B",
        "time",
        "of all",
    )
    operators = [
        (
            *(row[key] for key in ("operator", "phase", "dtype", "bound")),
            numbers.scaled(row["flops"]),
            numbers.scaled(row["bytes_lower_bound"], "B"),
            numbers.scaled(row["bytes_corrections"], "B"),
            f"{row['intensity']:,.0f}",
            numbers.seconds(row["time_s"]),
            numbers.percent(row["time_share"]),
        )
        for row in rows
    ]
    out.print(
        table(
            headers, operators, 4, "One call on one device (for routed experts: the mean expert, rows as run)"
        )
    )
    out.print(f"The ridge is at {min(row['ridge'] for row in rows):,.0f} FLOP/B in 16 bits.\n")
    families: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for row in rows:
        families[row["family"]][0] += row["flops_share"]
        families[row["family"]][1] += row["time_share"]
    ranked = sorted(families.items(), key=lambda item: -item[1][1])
    out.print(
        table(
            ("family", "of FLOPs", "of kernel time"),
            [(name, *map(numbers.percent, shares)) for name, shares in ranked],
        )
    )
    for title, totals in (("HBM", result.hbm_bytes), ("Network", result.network_bytes)):
        listed = ", ".join(f"{key} {numbers.scaled(size, 'B')}" for key, size in totals.items())
        out.print(f"\n{title} traffic of the step and cluster: {listed}")
    for question, answer in answers(result, rows):
        out.print(f"\n{question}", style="bold")
        out.print(answer)
