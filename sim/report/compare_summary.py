"""A comparison, for the terminal."""

from collections.abc import Iterator

from rich.console import Console

from sim.analysis.result import Result
from sim.report import numbers
from sim.report.phrases import as_options, describe_layout, letters
from sim.report.terminal import print_warnings, table
from sim.study.compare import Comparison
from sim.study.rows import Row

MOST_OPERATORS = 10
_BOUNDS = {"compute": "compute", "memory": "bandwidth", "vector": "vector"}
_ECONOMY = {"tokens_per_dollar": "tokens a dollar", "tokens_per_s_per_watt": "tokens/s a watt"}


def print_comparison(out: Console, comparison: Comparison) -> None:
    """Print the scenarios' figures and breakdowns side by side, and the operators that change bound."""
    results, accounts = comparison.results, comparison.accounts
    labels = letters(len(results))
    for label, result, account in zip(labels, results, accounts, strict=True):
        out.print(f"{label}  {result.name}", style="bold")
        out.print(f"   {describe_layout(result.scenario)}")
        if account["layout"]:
            out.print(f"   {as_options(account['layout'])}", style="dim", soft_wrap=True)
        print_warnings(out, result.warnings, indent="   ")
    out.print("", table(["", *labels], _headlines(results, accounts)), "")
    headers = ["", *labels, *(f"{label} - A" for label in labels[1:])]
    out.print(table(headers, _kinds(results, accounts), title="Where the time goes"))
    if len({result.scenario.tokens_per_step for result in results}) > 1:
        out.print("\nThe steps hold different numbers of tokens, so compare tokens/s and not step times.")
    for label, account in zip(labels[1:], accounts[1:], strict=True):
        _print_changes(out, label, account["bound_changes"])


def _headlines(results: list[Result], accounts: list[Row]) -> Iterator[list[str]]:
    yield ["step time", *(numbers.seconds(result.step_time_s) for result in results)]
    yield ["tokens/s", *(numbers.scaled(result.tokens_per_s) for result in results)]
    yield ["tokens/s over A's", *(f"{account['speed_up']:.3g} x" for account in accounts)]
    yield ["MFU", *(numbers.percent(result.mfu) for result in results)]
    yield ["exposed communication", *(numbers.percent(result.comm_share) for result in results)]
    yield ["peak memory", *(numbers.gib(result.memory["peak_bytes"]) for result in results)]
    for key, name in _ECONOMY.items():
        if any(account[key] for account in accounts):
            yield [name, *(numbers.scaled(account[key]) if account[key] else "-" for account in accounts)]


def _kinds(results: list[Result], accounts: list[Row]) -> Iterator[list[str]]:
    def line(name: str, times: list[float], differences: list[float]) -> list[str]:
        signed = (numbers.signed_seconds(round(each, 9)) for each in differences)
        return [name, *map(numbers.seconds, times), *signed]

    for kind in results[0].breakdown_s:
        if max(times := [result.breakdown_s[kind] for result in results]) > 1e-9:
            yield line(kind, times, [account["difference_s"][kind] for account in accounts[1:]])
    steps = [result.step_time_s for result in results]
    yield line("step", steps, [step - steps[0] for step in steps[1:]])


def _print_changes(out: Console, label: str, changes: list[Row]) -> None:
    if not changes:
        out.print(f"\nNo operator changes its bound from A to {label}.")
        return
    rows = (
        [
            change["operator"],
            change["phase"],
            f"{_BOUNDS[change['from']]} -> {_BOUNDS[change['to']]}",
            f"{change['intensity']:,.0f}",
            f"{change['ridge']:,.0f}",
            numbers.seconds(change["time_before_s"]),
            numbers.seconds(change["time_s"]),
        ]
        for change in changes[:MOST_OPERATORS]
    )
    headers = ["operator", "phase", "bound", f"FLOP/byte in {label}", "ridge", "time in A", f"in {label}"]
    out.print("", table(headers, rows, left=3, title=f"Operators that change their bound from A to {label}"))
    if len(changes) > MOST_OPERATORS:
        out.print(f"... and {len(changes) - MOST_OPERATORS} more, which --json gives")
