"""Where the step goes: each moment of each device is given to one kind of time."""

from typing import NamedTuple

import numpy as np

from sim.analysis.intervals import Intervals, union
from sim.analysis.spans import Run, rank_intervals
from sim.spec.arrays import Floats

TRAFFIC = ("tp", "cp", "ep", "pp", "dp")
KINDS = ("compute", "recompute", "optimizer", "host", *TRAFFIC, "imbalance", "bubble")


class Breakdown(NamedTuple):
    seconds: dict[str, float]  # the mean over devices
    comm_busy: float  # seconds with any transfer in flight
    by_position: list[dict[str, float]]


def break_down(run: Run) -> Breakdown:
    setting = run.plan.setting
    totals = np.zeros((setting.scenario.layout.pp, len(KINDS) + 1))
    for place in setting.places:
        totals[place.position] += (
            _of_cohort(run, place.index) * len(place.replicas) / len(setting.grid.cohorts)
        )
    mean = totals.mean(axis=0).tolist()
    by_position = [dict(zip(KINDS, row, strict=False)) for row in totals.tolist()]
    return Breakdown(dict(zip(KINDS, mean, strict=False)), mean[-1], by_position)


def _of_cohort(run: Run, cohort: int) -> Floats:
    """Seconds of each kind for the cohort's rank of mean speed, then those with a transfer in flight.

    A running operator counts first, then the device's own transfers, then host, imbalance and bubble.
    """
    score, spans, step = run.plan.costing.scores[cohort], run.spans(cohort), run.outcome.end
    role = score.pieces.role[spans.piece]
    begin, busy_from, end = rank_intervals(spans, score.stall[role], score.mean[spans.piece])
    roles = len(score.stall)
    busy = np.bincount(role, end - busy_from, roles)
    seconds = dict.fromkeys(KINDS, 0.0)
    seconds["optimizer"] = busy[-1]
    seconds["recompute"] = float(busy @ score.recompute_share)
    seconds["compute"] = busy[:-1].sum() - seconds["recompute"]

    sending = spans.wire_end > spans.start
    sent_from, sent_until = np.where(sending, spans.start, begin), np.where(sending, spans.wire_end, begin)
    rest_from, rest_until = np.maximum(busy_from, sent_until), np.maximum(end, sent_until)  # of the work
    hidden = (end - busy_from) - (rest_until - rest_from)
    exposed = np.bincount(role, sent_until - sent_from - hidden, roles)
    for transfer, time in zip(score.pieces.transfers, exposed.tolist(), strict=True):
        if transfer:
            seconds[transfer.kind] += time

    own, rest = Intervals(sent_from, sent_until), Intervals(rest_from, rest_until)
    beside = _add_flights(seconds, _flights(run, cohort), own, rest)
    waiting = Intervals(sent_until, rest_from)
    seconds["host"] = waiting.length - beside.overlap(waiting)
    stream = run.plan.streams[cohort]
    done = max(stream.tail.end, beside.end[-1] if len(beside.end) else 0.0)
    since, until = ([task.end for task in tasks] for tasks in (stream.idle_from, stream.idle_until))
    waits = np.column_stack([[*since, done], [*until, step]])
    bubbles = union(waits[waits[:, 1] > waits[:, 0]])
    seconds["bubble"] = bubbles.length - beside.overlap(bubbles)
    seconds["imbalance"] = step - sum(seconds.values())
    values = np.array([*seconds.values(), own.length + beside.length - own.overlap(beside)])
    values[values < 1e-10 * step] = 0.0  # rounding, not time
    return values


def _flights(run: Run, cohort: int) -> dict[str, Floats]:
    """By kind, [transfer, start or end]: those beside the compute stream. A weave's exchanges are `ep`."""
    times: dict[str, list[float]] = {}
    for task in run.visitors[cohort]:
        assert task.transfer
        times.setdefault(task.transfer.kind, []).extend((task.start, task.end))
    return {"ep": run.outcome.exchanges[cohort]} | {
        kind: np.reshape(each, (-1, 2)) for kind, each in times.items()
    }


def _add_flights(
    seconds: dict[str, float], flights: dict[str, Floats], own: Intervals, rest: Intervals
) -> Intervals:
    """Give each kind the time that it is in flight with nothing earlier in the ranking going on."""
    ranked, exposed = np.empty((0, 2)), 0.0
    beside = union(ranked)
    for kind in TRAFFIC:
        if len(flights.get(kind, ())):
            beside = union(ranked := np.concatenate([ranked, flights[kind]]))
            earlier, exposed = exposed, beside.length - own.overlap(beside) - rest.overlap(beside)
            seconds[kind] += exposed - earlier
    return beside
