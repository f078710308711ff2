"""Scenarios side by side, with the difference accounted for."""

from collections.abc import Sequence
from itertools import accumulate

from sim.analysis.result import Result
from sim.report import numbers, palette
from sim.report.charts import Spec, axis, chart, label_axis, time_bars, time_unit
from sim.report.document import Section, Table, Tile, page
from sim.report.phrases import describe_layout, letters
from sim.report.roofline_charts import rooflines_of
from sim.report.study_sections import HEADERS, figures


def compare_page(results: Sequence[Result]) -> str:
    """The HTML page of a comparison, with each result measured against the first."""
    tags = letters(len(results))
    names = [f"{tag}: {result.name}" for tag, result in zip(tags, results, strict=True)]
    named = list(zip(names, results, strict=True))
    rows = [(name, describe_layout(result.scenario), *figures(result.to_dict())) for name, result in named]
    sections = [
        Section("Side by side", table=Table(("scenario", "layout", *HEADERS), rows, left=2)),
        Section(
            "Where the time goes",
            "The mean over devices; transfers count where they are exposed.",
            [time_bars(names, [result.breakdown_s for result in results])],
        ),
        *(_difference(results[0], other, tag) for other, tag in zip(results[1:], tags[1:], strict=True)),
        rooflines_of(results, names),
        Section("Assumptions", sentences=_assumptions(results, tags)),
    ]
    tiles = [
        Tile(
            name,
            numbers.seconds(each.step_time_s),
            f"{each.mfu:.1%} MFU, {each.comm_share:.1%} communication",
        )
        for name, each in named
    ]
    warnings = [f"{name}. {warning}" for name, result in named for warning in result.warnings]
    return page("Comparison", " against ".join(names), sections, tiles, warnings)


def _assumptions(results: Sequence[Result], tags: list[str]) -> list[str]:
    holders: dict[str, list[str]] = {}
    for tag, result in zip(tags, results, strict=True):
        for sentence in result.assumptions:
            holders.setdefault(sentence, []).append(tag)
    return sorted(f"{', '.join(who)}: {sentence}" for sentence, who in holders.items())


def _difference(base: Result, other: Result, tag: str) -> Section:
    note = f"The step goes from {numbers.seconds(base.step_time_s)} to {numbers.seconds(other.step_time_s)}"
    note += f" ({other.step_time_s / base.step_time_s - 1:+.1%})."
    if (tokens := other.scenario.tokens_per_step / base.scenario.tokens_per_step) != 1:
        note += f" It holds {tokens:.3g} times the tokens."
    return Section(f"From A to {tag}", note, [waterfall(base, other, tag)])


def waterfall(base: Result, other: Result, tag: str) -> Spec:
    """A chart of the change in each kind of time. Zero is A's step time, so that small changes show."""
    changes = {kind: other.breakdown_s[kind] - time for kind, time in base.breakdown_s.items()}
    changes = {kind: change for kind, change in changes.items() if abs(change) > 1e-9 * base.step_time_s}
    levels = list(accumulate(changes.values(), initial=0.0))
    heights = [*changes.values(), other.step_time_s - base.step_time_s]
    unit, size = time_unit(max(map(abs, levels)))
    bars = {
        "type": "bar",
        "base": [level / size for level in (*levels[:-1], 0)],
        "y": [height / size for height in heights],
        "text": [numbers.signed_seconds(height) for height in heights],
        "marker": {"color": [*(palette.KINDS[kind] for kind in changes), palette.INK]},
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "text",
    }
    joins = {
        "x": [x for index in range(len(changes)) for x in (index - 0.4, index + 1.4, None)],
        "y": [y for level in levels[1:] for y in (level / size, level / size, None)],
        "mode": "lines",
        "line": {"color": palette.GREY, "width": 1},
        "hoverinfo": "skip",
    }
    room = 0.12 * (max(levels) - min(levels)) or size
    y = axis(f"{tag} less A ({unit})", range=[(min(levels) - room) / size, (max(levels) + room) / size])
    return chart([bars, joins], label_axis("Kind of time", [*changes, "whole step"]), y, showlegend=False)
