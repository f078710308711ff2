"""What holds for every scenario, however odd."""

import json

import numpy as np
import pytest
from core_cases import TRAFFIC, close, drawn, toy

import sim

ONCE_FAILED = (11247,)  # seeds from benchmarks/fuzz.py


def check_time(result):
    step = result.step_time_s
    assert sum(result.breakdown_s.values()) == close(step, 1e-8)
    assert min(result.breakdown_s.values()) >= 0
    assert 0 < result.mfu <= 1 or result.routing["dropped_share"] > 0
    assert result.hfu <= 1
    assert result.comm_share <= result.comm_busy_share + 1e-9
    for stage in result.stages:
        assert sum(stage["breakdown_s"].values()) == close(step, 1e-8)


def check_streams(result):
    """A step is never shorter than its busiest stream or link, and a rank runs one operator at a time."""
    step, timeline = result.step_time_s, result.timeline
    assert timeline.end_s.max() <= step * (1 + 1e-9)
    for _, spans in timeline[timeline.stream == "compute"].groupby("rank"):
        assert (spans.start_s.to_numpy()[1:] >= spans.end_s.to_numpy()[:-1] - 1e-9 * step).all()
    assert (result.links.utilisation <= 1 + 1e-9).all()


def check_bytes(result):
    """Every byte leaves a device by some link; forwarding can only add to that."""
    links = result.links
    leaving, arriving = (links[links[end].astype(str).str.isdigit()] for end in ("source", "target"))
    for kind in TRAFFIC:
        column = f"{kind}_bytes"
        assert leaving[column].sum() == close(arriving[column].sum())
        assert leaving[column].sum() >= result.network_bytes[kind] * (1 - 1e-9)
        assert (links[column].sum() > 0) == (result.network_bytes[kind] > 0)


def check_work(result):
    """The operators' FLOPs are the model's, counted apart, once recomputation is taken off."""
    scenario, routing = result.scenario, result.routing
    rows = result.details.ledger.rows()
    once = sum(row["total_flops"] for row in rows if row["phase"] != "recompute")
    if routing and not scenario.routing.pad:
        assert routing["padding_factor"] == pytest.approx(1 - routing["dropped_share"], abs=1e-6)
    if routing:
        moe = scenario.model.moe
        assert 1 - 1e-9 <= routing["max_over_mean"] <= moe.experts / moe.top_k + 1e-9
        experts = [row for row in rows if row["family"] == "experts" and row["phase"] != "recompute"]
        run = sum(row["total_flops"] for row in experts)
        once += run / routing["padding_factor"] - run
    # Without sequence parallelism, every TP rank works out all of MLA's down-projections.
    repeated = scenario.model.mla and scenario.layout.tp > scenario.layout.sequence_shards
    if scenario.software.attention == "flash" and not repeated:
        assert once == close(result.flops["model"], 1e-6)


def check_memory(result):
    memory, scenario = result.memory, result.scenario
    parts = [
        memory[f"{part}_bytes"] for part in ("weights", "gradients", "optimizer", "activations", "buffers")
    ]
    assert sum(parts) == close(memory["peak_bytes"])
    assert min(parts) >= 0
    held = sum(stage["memory"]["weights_bytes"] for stage in result.stages) / scenario.layout.pp
    whole = result.params["total"] * scenario.training.element_bytes
    assert held * scenario.cluster.devices >= whole * (1 - 1e-9)
    assert min(result.hbm_bytes.values()) >= 0


def check(changes):
    try:
        result = sim.simulate(toy(changes))
    except sim.ScenarioError as error:
        assert "disconnected" in str(error)
        return
    check_result(result)


def check_result(result):
    json.dumps([result.to_dict(), result.details.ledger.rows()], allow_nan=False)
    for each in (check_time, check_streams, check_bytes, check_work, check_memory):
        each(result)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [*range(80), *ONCE_FAILED])
def test_any_scenario_gives_a_sound_result(seed):
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        check(drawn(seed, most_devices=48, odd=True))


@pytest.mark.parametrize("seed", range(6))
def test_the_same_scenario_gives_the_same_result(seed):
    scenario = toy(drawn(seed, odd=True), slow_links=[])
    first = sim.simulate(scenario).to_dict()
    assert sim.simulate(scenario).to_dict() == first
    assert sim.simulate(sim.load(scenario.to_dict())).breakdown_s == first["breakdown_s"]
