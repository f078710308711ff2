"""The critical path and the levers, in plain sentences."""

import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import yaml
from rich.console import Console

from sim.analysis.holdups import NEGLIGIBLE, Holdup
from sim.analysis.result import Result
from sim.report import numbers
from sim.report.run_summary import MEANINGS, describe_layout
from sim.report.terminal import bar, table

if TYPE_CHECKING:
    from sim.study.explain import Explanation, Tried


def findings(result: Result, seconds: Mapping[str, float], holdups: Mapping[str, Holdup]) -> Iterator[str]:
    step = result.step_time_s
    ranked = [
        kind
        for kind in sorted(seconds, key=lambda kind: -seconds[kind])
        if seconds[kind] >= NEGLIGIBLE * step
    ]
    largest = ", ".join(f"{_part(seconds[kind], step)} is {kind}" for kind in ranked[:3])
    yield f"Of the {numbers.seconds(step)} on the critical path, {largest}."
    if (bubble := result.breakdown_s["bubble"]) >= NEGLIGIBLE * step:
        yield (
            f"The mean device waits {_part(bubble, step)} for other stages. "
            "The path has no bubble, since it follows their work."
        )
    for name, each in holdups.items():
        where = f" at position {each.get('position')}" * (result.scenario.layout.pp > 1)
        yield _sentence(name, each, _part(each.get("seconds", 0.0), step), where)


def _part(time: float, step: float) -> str:
    return f"{numbers.seconds(time)} ({time / step:.1%})"


def _sentence(name: str, each: Holdup, part: str, where: str) -> str:
    match name:
        case "stage" | "layer":
            others = {1: f"the most of any {name}", 2: "as does one more"}.get(each["alike"])
            others = others or f"as do {each['alike'] - 1} more"
            return f"{name.title()} {each[name]} holds {part} of the path, {others}."
        case "operator":
            return (
                f"The costliest operator is {each['operator']} ({each['phase']}, {each['bound']}-bound), "
                f"with {each['share']:.1%} of kernel time. "
                f"Memory-bound ones take {each['memory_bound_share']:.1%}."
            )
        case "rank":
            slow = f" Its operators take {each['slowdown']:g} times as long." * (each["slowdown"] > 1)
            return f"Rank {each['rank']}{where}, with the ranks that keep step with it, holds {part}.{slow}"
        case "expert":
            return (
                f"Layer {each['layer']} loses most to imbalance, {part}: in a micro-batch, its fullest rank "
                f"gets {each['fullest_over_mean']:.2f} times the mean load. Over the step that is rank "
                f"{each['rank']} ({each['rank_over_mean']:.2f} times), "
                f"with expert {each['expert']} ({each['expert_over_mean']:.2f} times)."
            )
    alike = f", one of {each['alike']:,} alike" * (each["alike"] > 1)
    return (
        f"The costliest traffic is {each['traffic']}, with {part}, led by {each['transfer']}{where}. "
        f"Its busiest link is {each['source']} -> {each['target']} ({each['tier']}{alike}): "
        f"{numbers.scaled(each['bytes'], 'B')} a step at {numbers.scaled(each['bandwidth'], 'B/s')}."
    )


def set_option(lever: "Tried") -> str:
    """Ready to paste into a shell."""
    value = yaml.safe_dump(lever.change, default_flow_style=True, sort_keys=False, width=10**6)
    return "--set " + shlex.quote(f"{lever.key}={value.splitlines()[0]}")


def print_explanation(out: Console, explanation: "Explanation") -> None:
    result = explanation.result
    for warning in result.warnings:
        out.print(f"Warning: {warning}", style="bold red")
    out.print(result.name, style="bold")
    out.print(describe_layout(result.scenario))
    out.print("\nThe critical path", style="bold")
    for kind, time in sorted(explanation.critical_path_s.items(), key=lambda item: -item[1]):
        if (share := time / result.step_time_s) >= 0.0005:
            out.print(
                f"  {kind:<10}{numbers.seconds(time):>10}{share:>7.1%}  {bar(share, 16):<16} {MEANINGS[kind]}"
            )
    out.print("\nWhat holds it up", style="bold")
    for sentence in findings(result, explanation.critical_path_s, explanation.holdups):
        out.print(f"  - {sentence}")
    out.print("\nWhat would help (each simulated alone; gains do not add up)", style="bold")
    for sentence in _advice(explanation):
        out.print(f"  - {sentence}")
    out.print()
    levers = table(("lever", "step", "saves", "peak memory", "fits"), map(_cells, explanation.levers))
    out.print(levers)
    out.print("\nTo repeat one", style="bold")
    for lever in explanation.levers:
        out.print(f"  {set_option(lever)}", soft_wrap=True)
    for what, why in explanation.refused.items():
        out.print(f"Not tried: {what} ({why}).", style="dim")


def _cells(lever: "Tried") -> tuple[str, ...]:
    memory = numbers.gib(lever.peak_bytes), "yes" if lever.fits else "no"
    return lever.what, numbers.seconds(lever.step_time_s), f"{lever.gain:z.1%}", *memory


def _advice(explanation: "Explanation") -> Iterator[str]:
    memory = explanation.result.memory
    affordable = [each for each in explanation.levers if each.fits or each.peak_bytes <= memory["peak_bytes"]]
    helpful = [each for each in affordable if each.gain >= NEGLIGIBLE]
    for title, in_cluster in (("Of changes to the hardware", True), ("On this hardware", False)):
        if best := next((each for each in helpful if each.key.startswith("cluster") == in_cluster), None):
            step = numbers.seconds(best.step_time_s)
            yield f"{title}, the best is {best.what}: the step falls by {best.gain:.1%}, to {step}."
        else:
            yield f"{title}, nothing that was tried saves {NEGLIGIBLE:.1%} within the memory."
    if memory["fits"]:
        return
    if best := next((each for each in explanation.levers if each.fits), None):
        yield f"The fastest that fits in memory is {best.what}, at {numbers.seconds(best.step_time_s)}."
    else:
        yield "None of them makes it fit in memory; try stepsim search."
