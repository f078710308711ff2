"""`run` in the terminal."""

from rich.console import Console
from rich.text import Text

from sim.analysis.result import Result
from sim.report import numbers
from sim.report.phrases import MEMORY_PARTS, describe_layout, describe_range
from sim.report.terminal import print_kinds_of_time, print_warnings


def print_result(out: Console, result: Result) -> None:
    """Print a result's headline figures, breakdown, memory, routing, whole run and assumptions."""
    print_warnings(out, result.warnings)
    total, active = result.params["total"], result.params["active"]
    size = f"{numbers.count(total)} parameters"
    if active < total:
        size += f", {numbers.count(active)} active"
    out.print(Text.assemble((result.name, "bold"), f"  ({size})"))
    out.print(describe_layout(result.scenario), end="\n\n")
    _headline(out, result)
    out.print("\nWhere the time goes (mean over devices; transfers as exposed)", style="bold")
    print_kinds_of_time(out, result.breakdown_s, result.step_time_s)
    _memory(out, result)
    _routing(out, result)
    _whole_run(out, result)
    out.print("\nAssumptions", style="bold")
    for sentence in result.assumptions:
        out.print(f"  - {sentence}", style="dim")


def _headline(out: Console, result: Result) -> None:
    likely = describe_range(result)
    if likely and not result.validated:
        likely += ", not validated"
    rate = f"{result.tflops_per_device:,.0f} TFLOP/s and {result.tokens_per_s_per_device:,.0f} tokens/s"
    in_flight = f"in flight for {result.comm_busy_share:.0%} of the step"
    for name, figure, remark in (
        ("Step time", numbers.seconds(result.step_time_s), likely),
        ("MFU", numbers.percent(result.mfu), f"{rate} a device"),
        ("Communication", numbers.percent(result.comm_share), f"exposed; {in_flight}"),
    ):
        out.print(Text.assemble(f"  {name:<14}", (f"{figure:>9}", "bold cyan"), f"   {remark}".rstrip()))


def _memory(out: Console, result: Result) -> None:
    memory = result.memory
    verdict = ("fits", "green") if memory["fits"] else ("does not fit", "bold red")
    peak, capacity = numbers.gib(memory["peak_bytes"]), numbers.gib(memory["capacity_bytes"])
    figures = f"  {peak} of {capacity} on rank {memory['rank']}: "
    out.print(Text.assemble(("\nMemory", "bold"), figures, verdict))
    parts = ", ".join(f"{part} {memory[f'{part}_bytes'] / numbers.GIB:.1f}" for part in MEMORY_PARTS)
    out.print(f"  {parts} GiB")


def _routing(out: Console, result: Result) -> None:
    if routing := result.routing:
        figures = f"  hottest expert {routing['max_over_mean']:.2f} x the mean"
        if result.scenario.routing.capacity_factor:
            figures += f", {routing['dropped_share']:.2%} dropped, padding x {routing['padding_factor']:.2f}"
        out.print(Text.assemble(("\nRouting", "bold"), figures))
        rows = ", ".join(f"{key} {routing[f'rows_per_expert_{key}']:,.0f}" for key in ("mean", "p99", "max"))
        out.print(f"  rows an expert: {rows}")
    if steps := result.trace_steps:
        spread = ", ".join(
            f"{key} {numbers.seconds(steps[f'{key}_s'])}" for key in ("median", "p99", "worst")
        )
        out.print(f"  {len(steps['steps'])} steps of the trace: {spread} (step {steps['worst_step']})")


def _whole_run(out: Console, result: Result) -> None:
    if not (whole := result.whole_run):
        return
    rules = result.rules_of_thumb
    tokens, hours = numbers.count(whole["tokens"]), numbers.count(whole["device_hours"])
    figures = f"  {tokens} tokens in {whole['days']:,.1f} days, {hours} device-hours"
    out.print(Text.assemble(("\nWhole run", "bold"), figures))
    out.print(f"  {whole['total_flops']:.3g} FLOPs, {whole['petaflop_s_days']:,.0f} petaFLOP/s-days")
    inference = " / ".join(numbers.scaled(rules[f"inference_bytes_{bits}_bit"], "B") for bits in (32, 16, 8))
    out.print(
        f"  rules of thumb: 6ND = {rules['flops_6nd']:.3g} FLOPs; 20 tokens a parameter = "
        f"{numbers.count(rules['compute_optimal_tokens'])}; inference at 32 / 16 / 8 bits {inference}"
    )
