"""The stage, layer, expert, rank and link that limit a step."""

from typing import Any

import numpy as np

from sim.analysis.breakdown import TRAFFIC
from sim.analysis.critical_path import CriticalPath, slowest_rank
from sim.analysis.result import Result
from sim.analysis.run import Run
from sim.cost.amounts import ExpertRows
from sim.model.moe import expert_rows

Bottleneck = dict[str, Any]
NEGLIGIBLE = 1e-3  # of the step


def bottlenecks(result: Result, path: CriticalPath) -> dict[str, Bottleneck]:
    """The bottleneck of each kind that applies. `seconds` is always time on the critical path."""
    run = result.details.run
    found = {
        "stage": _longest(path.by_stage, "stage") if run.scenario.layout.stages > 1 else None,
        "layer": _longest(path.by_layer, "layer"),
        "operator": _operator(result),
        "rank": _rank(run, path) if run.scenario.cluster.devices > 1 else None,
        "expert": _expert(run, path),
        "link": _link(result, path),
    }
    return {name: each for name, each in found.items() if each}


def _longest(tally: dict[int, float], name: str) -> Bottleneck | None:
    if not (seconds := {number: time for number, time in sorted(tally.items()) if number >= 0}):
        return None
    most = max(seconds.values())
    alike = [number for number, time in seconds.items() if time >= most * (1 - NEGLIGIBLE)]
    return {name: alike[0], "seconds": seconds[alike[0]], "alike": len(alike)}


def _operator(result: Result) -> Bottleneck:
    """Shares are of the mean device's kernel time."""
    rows = result.details.ledger.rows()
    costliest = max(rows, key=lambda row: row["time_share"])
    memory_bound = sum(row["time_share"] for row in rows if row["bound"] == "memory")
    named = {key: costliest[key] for key in ("operator", "phase", "bound")}
    return named | {"share": float(costliest["time_share"]), "memory_bound_share": float(memory_bound)}


def _rank(run: Run, path: CriticalPath) -> Bottleneck:
    group = run.world.groups[max(path.by_group, key=path.by_group.__getitem__)]
    rank = slowest_rank(run, group)
    return {
        "rank": rank,
        "position": group.pp_rank,
        "seconds": path.by_group[group.index],
        "slowdown": run.scenario.cluster.slow_devices.get(rank, 1.0),
    }


def _expert(run: Run, path: CriticalPath) -> Bottleneck | None:
    """In the layer with most imbalance, the hottest expert of the fullest rank."""
    world, scenario, quantity = run.world, run.scenario, expert_rows(run.scenario)
    waits = {
        (group, layer): seconds
        for (group, layer), seconds in path.imbalance.items()
        if layer >= 0 and scenario.model.is_moe(layer) and world.slowdowns(world.groups[group]) is None
    }
    if (
        not waits
        or scenario.routing.load == "balanced"
        or path.seconds["imbalance"] < NEGLIGIBLE * run.outcome.end
    ):
        return None
    group, layer = max(waits, key=waits.__getitem__)
    experts = run.model.amounts(world.groups[group])[quantity]
    assert isinstance(experts, ExpertRows)
    rows = experts.by_slot(layer).mean(axis=0).reshape(-1, scenario.local_experts)  # [column, slot]
    column = int(rows.sum(axis=1).argmax())
    slot = column % scenario.layout.ep * scenario.local_experts + int(rows[column].argmax())
    slots, received = experts.loads(layer)[0].slots, experts.by_column(layer)
    return {
        "layer": layer,
        "expert": slot if slots is None else int(slots[slot]),
        "rank": world.rank_at(world.groups[group], column),
        "expert_over_mean": float(rows[column].max() / rows.mean()),
        "rank_over_mean": float(rows[column].mean() / rows.mean()),
        "fullest_over_mean": float((received.max(axis=1) / received.mean(axis=1)).mean()),  # by micro-batch
        "seconds": waits[group, layer],
    }


def _link(result: Result, path: CriticalPath) -> Bottleneck | None:
    """For the traffic with most time on the path, the link that it keeps busy longest where it costs most."""
    kind = max(TRAFFIC, key=path.seconds.__getitem__)
    if path.seconds[kind] < NEGLIGIBLE * result.step_time_s:
        return None
    _, transfer, pp_rank = max(
        (key for key in path.by_transfer if key[0] == kind), key=path.by_transfer.__getitem__
    )
    links, world = result.links, result.details.run.world
    busy = (links[f"{kind}_bytes"] / links["bandwidth"]).to_numpy()
    if kind != "pp":  # all other traffic keeps to its pipeline rank
        elsewhere = [world.ranks(group).ravel() for group in world.groups if group.pp_rank != pp_rank]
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
        "position": pp_rank,
        **{column: str(link[column]) for column in ("source", "target", "tier")},
        "bandwidth": float(link["bandwidth"]),
        "bytes": float(link[f"{kind}_bytes"]),
        "alike": int(np.sum(busy >= busy.max() * (1 - NEGLIGIBLE))),
    }
