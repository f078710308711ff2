"""A step's bottlenecks, in plain sentences."""

from collections.abc import Iterator, Mapping

from sim.analysis.bottlenecks import NEGLIGIBLE, Bottleneck
from sim.analysis.result import Result
from sim.report import numbers
from sim.report.phrases import largest_first


def findings(
    result: Result, seconds: Mapping[str, float], bottlenecks: Mapping[str, Bottleneck]
) -> Iterator[str]:
    """Sentences on the critical path, given as `seconds` by kind of time, and on each bottleneck."""
    step = result.step_time_s
    ranked = [(kind, time) for kind, time in largest_first(seconds, step) if time >= NEGLIGIBLE * step]
    largest = ", ".join(f"{_part(time, step)} is {kind}" for kind, time in ranked[:3])
    yield f"Of the {numbers.seconds(step)} on the critical path, {largest}."
    if (bubble := result.breakdown_s["bubble"]) >= NEGLIGIBLE * step:
        yield (
            f"The mean device waits {_part(bubble, step)} for other stages. "
            "The path has no bubble, since it follows their work."
        )
    for name, bottleneck in bottlenecks.items():
        where = f" on pipeline rank {bottleneck.get('position')}" if result.scenario.layout.pp > 1 else ""
        yield _sentence(name, bottleneck, _part(bottleneck.get("seconds", 0.0), step), where)


def _part(time: float, step: float) -> str:
    return f"{numbers.seconds(time)} ({time / step:.1%})"


def _sentence(name: str, each: Bottleneck, part: str, where: str) -> str:
    match name:
        case "stage" | "layer":
            few = {1: f"the most of any {name}", 2: "as does one more"}
            others = few.get(each["alike"], f"as do {each['alike'] - 1} more")
            return f"{name.title()} {each[name]} holds {part} of the path, {others}."
        case "operator":
            return (
                f"The costliest operator is {each['operator']} ({each['phase']}, {each['bound']}-bound), "
                f"with {each['share']:.1%} of kernel time. "
                f"Memory-bound ones take {each['memory_bound_share']:.1%}."
            )
        case "rank":
            slow = f" Its operators take {each['slowdown']:g} times as long." if each["slowdown"] > 1 else ""
            return f"Rank {each['rank']}{where}, with its rank group, holds {part}.{slow}"
        case "expert":
            return (
                f"Layer {each['layer']} loses most to imbalance, {part}: in a micro-batch, its fullest rank "
                f"gets {each['fullest_over_mean']:.2f} times the mean load. Over the step that is rank "
                f"{each['rank']} ({each['rank_over_mean']:.2f} times), "
                f"with expert {each['expert']} ({each['expert_over_mean']:.2f} times)."
            )
    alike = f", one of {each['alike']:,} alike" if each["alike"] > 1 else ""
    return (
        f"The costliest traffic is {each['traffic']}, with {part}, led by {each['transfer']}{where}. "
        f"Its busiest link is {each['source']} -> {each['target']} ({each['tier']}{alike}): "
        f"{numbers.scaled(each['bytes'], 'B')} a step at {numbers.scaled(each['bandwidth'], 'B/s')}."
    )
