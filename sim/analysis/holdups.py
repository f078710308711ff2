"""The stage, layer, expert, rank and link that hold a step up."""

from typing import Any

import numpy as np

from sim.analysis.breakdown import TRAFFIC
from sim.analysis.critical_path import CriticalPath, pacing_rank
from sim.analysis.result import Result
from sim.analysis.spans import Run
from sim.schedule.costing import expert_work

Holdup = dict[str, Any]
NEGLIGIBLE = 1e-3  # of the step


def holdups(result: Result, path: CriticalPath) -> dict[str, Holdup]:
    """Only those that apply. `seconds` is always time on the critical path."""
    run = result.details.run
    found = {
        "stage": _longest(path.by_stage, "stage") if run.scenario.layout.stages > 1 else None,
        "layer": _longest(path.by_layer, "layer"),
        "operator": _operator(result),
        "rank": _rank(run, path) if run.scenario.cluster.devices > 1 else None,
        "expert": _expert(run, path),
        "link": _link(result, path),
    }
    return {name: holdup for name, holdup in found.items() if holdup}


def _longest(tally: dict[int, float], name: str) -> Holdup | None:
    if not (seconds := {number: time for number, time in sorted(tally.items()) if number >= 0}):
        return None
    most = max(seconds.values())
    alike = [number for number, time in seconds.items() if time >= most * (1 - NEGLIGIBLE)]
    return {name: alike[0], "seconds": seconds[alike[0]], "alike": len(alike)}


def _operator(result: Result) -> Holdup:
    """Shares are of the mean device's kernel time."""
    rows = result.details.ledger.rows()
    costliest = max(rows, key=lambda row: row["time_share"])
    memory_bound = sum(row["time_share"] for row in rows if row["bound"] == "memory")
    named = {key: costliest[key] for key in ("operator", "phase", "bound")}
    return named | {"share": float(costliest["time_share"]), "memory_bound_share": float(memory_bound)}


def _rank(run: Run, path: CriticalPath) -> Holdup:
    place = run.plan.setting.places[max(path.by_cohort, key=path.by_cohort.__getitem__)]
    rank = pacing_rank(run, place)
    return {
        "rank": rank,
        "position": place.position,
        "seconds": path.by_cohort[place.index],
        "slowdown": run.scenario.cluster.slow_devices.get(rank, 1.0),
    }


def _expert(run: Run, path: CriticalPath) -> Holdup | None:
    """In the layer with most imbalance, the hottest expert of the fullest rank."""
    setting, scenario = run.plan.setting, run.scenario
    if not (setting.loads and setting.loads.layers_differ):
        return None
    routed = {layer for stage in setting.stages for block, layer in stage if block.expert_parameters}
    waits = {
        (cohort, layer): seconds
        for (cohort, layer), seconds in path.imbalance.items()
        if layer in routed and setting.slowdowns(setting.places[cohort]) is None
    }
    if not waits or path.seconds["imbalance"] < NEGLIGIBLE * run.outcome.end:
        return None
    cohort, layer = max(waits, key=waits.__getitem__)
    place = setting.places[cohort]
    experts = expert_work(setting, place)
    assert experts
    rows = experts.rows(layer).mean(axis=0).reshape(-1, scenario.local_experts)  # [seat, slot]
    seat = int(rows.sum(axis=1).argmax())
    slot = seat % scenario.layout.ep * scenario.local_experts + int(rows[seat].argmax())
    slots, received = experts.loads(layer)[0].slots, experts.received_rows(layer)
    return {
        "layer": layer,
        "expert": slot if slots is None else int(slots[slot]),
        "rank": int(setting.ranks(place)[0, setting.seats(place).tolist().index(seat)]),
        "expert_over_mean": float(rows[seat].max() / rows.mean()),
        "rank_over_mean": float(rows[seat].mean() / rows.mean()),
        "fullest_over_mean": float((received.max(axis=1) / received.mean(axis=1)).mean()),  # by micro-batch
        "seconds": waits[cohort, layer],
    }


def _link(result: Result, path: CriticalPath) -> Holdup | None:
    """For the traffic with most time on the path, the link that it keeps busy longest where it costs most."""
    kind = max(TRAFFIC, key=path.seconds.__getitem__)
    if path.seconds[kind] < NEGLIGIBLE * result.step_time_s:
        return None
    _, transfer, position = max(
        (key for key in path.by_transfer if key[0] == kind), key=path.by_transfer.__getitem__
    )
    links, setting = result.links, result.details.run.plan.setting
    busy = (links[f"{kind}_bytes"] / links["bandwidth"]).to_numpy()
    if kind != "pp":  # all other traffic keeps to its position
        elsewhere = [setting.ranks(place).ravel() for place in setting.places if place.position != position]
        names = {str(rank) for ranks in elsewhere for rank in ranks.tolist()}
        mine = [
            names.isdisjoint(ends)
            for ends in zip(links["source"].tolist(), links["target"].tolist(), strict=True)
        ]
        busy = busy * mine
    if not busy.any():
        return None
    link = links.iloc[int(busy.argmax())]
    return {
        "traffic": kind,
        "seconds": path.seconds[kind],
        "transfer": transfer,
        "position": position,
        **{column: str(link[column]) for column in ("source", "target", "tier")},
        "bandwidth": float(link["bandwidth"]),
        "bytes": float(link[f"{kind}_bytes"]),
        "alike": int(np.sum(busy >= busy.max() * (1 - NEGLIGIBLE))),
    }
