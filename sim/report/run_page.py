"""All about one run, and its summary for a notebook."""

from collections.abc import Mapping

from sim.analysis.bottlenecks import bottlenecks
from sim.analysis.critical_path import critical_path
from sim.analysis.result import Result
from sim.report import numbers, palette
from sim.report.charts import time_bars
from sim.report.document import Section, Table, Tile, page, render
from sim.report.findings import findings
from sim.report.ledger_columns import LABELS, Row, cells
from sim.report.phrases import MEANINGS, describe_layout, describe_range, largest_first
from sim.report.roofline_charts import roofline_of_run
from sim.report.run_charts import experts_section, links_section, memory_section
from sim.report.timeline_chart import timeline_section


def run_page(result: Result) -> str:
    """The HTML page of one run."""
    run, rows = result.details.run, result.details.ledger.rows()
    path = critical_path(run)
    sections = [
        Section(
            "Where the time goes",
            charts=[time_bars(["mean device", "critical path"], [result.breakdown_s, path.seconds])],
            sentences=list(findings(result, path.seconds, bottlenecks(result, path))),
        ),
        timeline_section(run, path),
        _by_pipeline_rank(result),
        roofline_of_run(result, rows),
        memory_section(result),
        experts_section(result),
        links_section(result),
        _ledger(rows),
        Section("Kinds of time", table=_kinds(result, path.seconds)),
        Section("Assumptions", sentences=result.assumptions),
    ]
    return page(result.name, describe_layout(result.scenario), sections, _tiles(result), result.warnings)


def notebook_summary(result: Result) -> str:
    """A result as a small HTML fragment, with no script, since notebooks keep their output."""
    kinds = [
        (kind, numbers.seconds(time), time / result.step_time_s, palette.KINDS[kind], MEANINGS[kind])
        for kind, time in largest_first(result.breakdown_s, result.step_time_s)
    ]
    layout = describe_layout(result.scenario)
    return render("summary.html", result=result, layout=layout, tiles=_tiles(result), kinds=kinds)


def _tiles(result: Result) -> list[Tile]:
    memory, likely = result.memory, describe_range(result)
    doubts = [likely] if likely else []
    if not result.validated:
        doubts.append("not validated")
    verdict = f"of {numbers.gib(memory['capacity_bytes'])}: {'fits' if memory['fits'] else 'does not fit'}"
    in_flight = f"{result.comm_busy_share:.0%} with what is hidden"
    tiles = [
        Tile("Step time", numbers.seconds(result.step_time_s), ", ".join(doubts)),
        Tile("MFU", numbers.percent(result.mfu), f"{result.tflops_per_device:,.0f} TFLOP/s a device"),
        Tile(
            "Tokens a second",
            numbers.count(result.tokens_per_s),
            f"{result.tokens_per_s_per_device:,.0f} a device",
        ),
        Tile("Exposed communication", numbers.percent(result.comm_share), in_flight),
        Tile("Peak memory", numbers.gib(memory["peak_bytes"]), verdict),
    ]
    if whole := result.whole_run:
        tiles.append(
            Tile("Whole run", f"{whole['days']:,.1f} days", f"for {numbers.count(whole['tokens'])} tokens")
        )
    return tiles


def _by_pipeline_rank(result: Result) -> Section | None:
    if len(result.stages) == 1:
        return None
    names = [str(stage["position"]) for stage in result.stages]
    bars = time_bars(names, [stage["breakdown_s"] for stage in result.stages], "Pipeline rank")
    return Section("Along the pipeline", "The mean device of each pipeline rank.", [bars])


def _kinds(result: Result, on_path: Mapping[str, float]) -> Table:
    rows = [
        (kind, MEANINGS[kind], numbers.seconds(time), numbers.seconds(on_path[kind]))
        for kind, time in result.breakdown_s.items()
        if time or on_path[kind]
    ]
    return Table(("kind", "meaning", "mean device", "critical path"), rows, left=2)


def _ledger(rows: list[Row]) -> Section:
    longest_first = sorted(rows, key=lambda row: -row["time_share"])
    note = f"One call on one device, for each of {len(rows)} operators and phases; the costliest comes first."
    if any(row["family"] == "experts" for row in rows):
        note += " For routed experts, a call is the mean expert's."
    headers = (*LABELS, "FLOPs", "HBM bytes", "FLOP/B", "time", "TFLOP/s", "TB/s", "of time")
    return Section("Ledger", note, table=Table(headers, cells(headers, longest_first), left=len(LABELS)))
