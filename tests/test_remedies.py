import math

import numpy as np
import pytest
from measured_cases import stepsim

import sim
from sim.study.fit_load import fit_load
from sim.study.skew import as_trace, ridge_rows, skew_by_layer

MOE = {
    "model": {
        "layers": 2, "hidden": 1024, "heads": 8, "vocab": 1024,
        "moe": {"experts": 8, "top_k": 2, "expert_hidden": 4096},
    },
    "cluster": {
        "device": {"flops": {"bf16": "100 TFLOP/s"}, "memory": "80 GB", "memory_bandwidth": "1 TB/s"},
        "devices": 4,
    },
    "layout": {"ep": 4},
    "training": {"seq_len": 1024, "global_batch": 8},
    "software": "ideal",
    "routing": {"load": "balanced"},
}  # fmt: skip
HOT = [5, 5, 1, 1, 1, 1, 1, 1]


def replaying(tmp_path, steps, overrides=None):
    rows = [f"{step},0,{','.join(map(str, counts))}" for step, counts in enumerate(steps)]
    (tmp_path / "trace.csv").write_text("\n".join(["step,layer,0,1,2,3,4,5,6,7", *rows]))
    return sim.load(MOE, {"routing.trace": tmp_path / "trace.csv"} | (overrides or {}))


def by_name(scenario):
    return {row["name"]: row for row in sim.remedies(scenario).remedies}


def test_skew_of_two_hot_experts_on_one_rank(tmp_path):
    # 4 senders x 1024 tokens x 2 choices make 512 rows for each of the 16 counts.
    assert skew_by_layer(replaying(tmp_path, [HOT]))[1] == pytest.approx({
        "layer": 1, "max_over_mean": 2.5, "cv": math.sqrt(3) / 2, "busiest_rank": 0,
        "rows_per_expert_min": 512, "rows_per_expert_mean": 1024, "rows_per_expert_max": 2560,
        "rank_max_over_mean": 2.5, "experts_below_ridge": 0,
    })  # fmt: skip


def test_the_ridge_is_where_an_experts_flops_and_bytes_take_equally_long(tmp_path):
    scenario = replaying(tmp_path, [HOT], {"cluster.device.flops.bf16": "500 TFLOP/s"})
    weights, row = 3 * 1024 * 4096, (1024 + 2 * 4096) + (4096 + 1024)
    rows = ridge_rows(scenario)
    assert 2 * rows * weights / 500e12 == pytest.approx(2 * (weights + rows * row) / 1e12)
    assert skew_by_layer(scenario)[0]["experts_below_ridge"] == 6
    assert ridge_rows(sim.load(MOE, {"cluster.device.memory_bandwidth": "1 GB/s"})) == math.inf


def test_remedies_on_a_lasting_hot_spot(tmp_path):
    scenario = replaying(tmp_path, [HOT])
    rows = by_name(scenario)
    times = {name: row["step_time_s"] for name, row in rows.items()}
    assert times["as it is"] == sim.simulate(scenario).step_time_s
    assert times["perfectly balanced"] == sim.simulate(sim.load(MOE)).step_time_s
    assert times["perfectly balanced"] < times["balanced placement"] < times["as it is"]
    assert times["capacity 1.25, drop"] < times["as it is"]
    assert rows["capacity 1.25, drop and pad"]["padding_factor"] == pytest.approx(1.25)
    assert rows["capacity 1, drop"]["dropped_share"] == pytest.approx(2 * (5 - 2) / 16)
    assert rows["4 redundant experts"]["dropped_share"] == 0
    assert times["group-limited routing (1 of 4)"] == times["as it is"]


def test_a_placement_is_planned_without_seeing_the_step_it_is_judged_on(tmp_path):
    # The first step's plan pairs the hottest expert with the coldest, and then those two turn hot.
    rows = by_name(replaying(tmp_path, [[8, 7, 6, 5, 4, 3, 2, 1], [5, 1, 1, 1, 1, 1, 1, 5]]))
    assert rows["as it is"]["settings"] == {"routing.trace_steps": [1]}
    assert rows["balanced placement"]["step_time_s"] > 1.1 * rows["as it is"]["step_time_s"]


@pytest.mark.parametrize(
    ("routing", "key"),
    [
        ({"load": "zipf", "exponent": 0.6, "drift": 0.3}, "exponent"),
        ({"load": "zipf", "exponent": 0.3}, "exponent"),
        ({"load": "dirichlet", "concentration": 2.0, "drift": 0.2}, "concentration"),
    ],
)
def test_a_saved_load_is_fitted_back(tmp_path, routing, key):
    larger = {"model.layers": 24, "model.moe.experts": 64, "training.global_batch": 64, "seed": 3}
    drawn = sim.load(MOE, larger | {"routing": routing})
    sim.write_trace(tmp_path / "saved.npz", as_trace(drawn))
    replayed = sim.load(MOE, larger | {"routing.trace": tmp_path / "saved.npz"})
    assert skew_by_layer(replayed)[5] == pytest.approx(skew_by_layer(drawn)[5])
    fitted = sim.load(replayed, fit_load(replayed).settings).routing
    assert getattr(fitted, key) == pytest.approx(routing[key], rel=0.15)
    assert (fitted.drift or 0) == pytest.approx(routing.get("drift", 0), abs=0.04)


def test_the_command_on_the_shipped_trace(tmp_path, capsys):
    small = ["--set", "model.layers=4", "--set", "training.global_batch=128"]
    document, _ = stepsim(capsys, "routing", "replay", *small, "--save-trace", tmp_path / "t.npz", "--json")
    assert [layer["layer"] for layer in document["layers"]] == [0, 1, 2, 3]
    assert document["remedies"][0]["step_time_s"] > document["remedies"][-1]["step_time_s"]
    assert np.load(tmp_path / "t.npz")["counts"].shape == (4, 2, 4, 1, 64)
    assert "--set routing.load=" in stepsim(capsys, "routing", "replay", *small, "--fit")[0]
    assert "no experts" in stepsim(capsys, "routing", "llama-3-8b", status=2)[1]
    assert "no trace" in stepsim(capsys, "routing", "mixtral-8x7b", "--fit", status=2)[1]
