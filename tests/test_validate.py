import random

import pytest
from measured_cases import SMALL, stepsim, write_megatron_log, write_runs

import sim
from sim.fit.scoring import score
from sim.fit.validate import REFERENCE_RUNS, scenario_of
from sim.formats.runs import read_runs


def row(predicted, measured=1.0, source="a", moe=False, **more):
    times = {"measured_s": measured, "predicted_s": predicted, "error": predicted / measured - 1}
    return {"source": source, "moe": moe} | times | more


def test_each_source_counts_once():
    summary = score([row(1.1), row(0.9), row(1.1), row(0.7, source="b"), row(1.4, source="b", moe=True)])
    assert summary["dense"]["mean_abs_error"] == pytest.approx((0.1 + 0.3) / 2)
    assert summary["dense"]["bias"] == pytest.approx((0.1 / 3 - 0.3) / 2)
    assert summary["moe"]["mean_abs_error"] == pytest.approx(0.4)
    assert summary["mean_abs_error"] == pytest.approx((0.1 + 0.35) / 2)
    assert summary["memory"] == {"compared": 0, "mean_abs_error": None, "bias": None}


def test_ranking_counts_only_large_sweeps():
    predicted = [2, 1, 3, 4, 5, 6, 7, 8]
    large = [row(ours, 10 + index, sweep="large") for index, ours in enumerate(predicted)]
    summary = score([*large, row(2, 1, sweep="small"), row(1, 2, sweep="small"), row(1)])
    spearman = 1 - 6 * 2 / (8 * 63)
    assert summary["ranking"] == pytest.approx(
        {"sweeps": 1, "pick_over_best": 0.1, "rank_correlation": spearman}
    )
    assert [sweep["pick_over_best"] for sweep in summary["sweeps"]] == pytest.approx([0.1, 1.0])


@pytest.mark.parametrize("seed", range(10))
def test_the_order_of_rows_does_not_matter_even_with_ties(seed):
    draw = random.Random(seed)
    rows = [row(draw.choice([1, 2]), draw.uniform(1, 2), draw.choice("abc"), sweep="s") for _ in range(12)]
    first, second = score(rows), score(draw.sample(rows, len(rows)))
    assert first["ranking"] == pytest.approx(second["ranking"])
    assert first["mean_abs_error"] == pytest.approx(second["mean_abs_error"])
    assert abs(first["bias"]) <= first["mean_abs_error"] + 1e-12


def test_rows_for_runs_that_ran_ran_out_of_memory_or_do_not_load(tmp_path, capsys):
    result = sim.simulate(sim.load(SMALL))
    measured = {"step_time_s": result.step_time_s * 2, "peak_memory_bytes": result.memory["peak_bytes"] / 2}
    runs = [
        {"scenario": SMALL, "measured": measured},
        {"scenario": SMALL | {"cluster.device.memory": "1 GiB"}, "measured": {"oom": True}},
        {"scenario": SMALL, "measured": {"oom": True}},
        {"id": "<b>odd", "scenario": SMALL | {"layout": {"tp": 3}}, "measured": {"step_time_s": 1}},
    ]
    path = write_runs(tmp_path / "runs.jsonl", runs)
    document, err = stepsim(capsys, "validate", path, "--json", "--html", tmp_path / "page.html")
    first, *_, last = document["rows"]
    assert (first["error"], first["memory_error"]) == pytest.approx((-0.5, 1.0))
    assert "layout.tp" in last["reason"]
    assert "1 of 4" in err
    fits = {"compared": 3, "right_share": 2 / 3, "wrongly_refused": 0, "missed_oom": 1}
    assert document["summary"]["fits"] == pytest.approx(fits)
    assert "50.0%" in (tmp_path / "page.html").read_text()
    assert "Left out, <b>odd" in stepsim(capsys, "validate", path)[0]


def test_a_dotted_key_reaches_into_a_device_given_by_name():
    device = sim.load(SMALL | {"cluster.device.memory": "1 GiB"}).cluster.device
    assert (device.name, device.memory) == ("h100", 2**30)


def test_a_log_asks_for_its_device_and_keeps_the_profiles_curves(tmp_path, capsys):
    path = write_megatron_log(tmp_path / "job.log", 500.0)
    assert "--set cluster.device=" in stepsim(capsys, "validate", path, status=2)[1]
    [run] = read_runs(path)
    scenario = scenario_of(run, {"cluster.device": "h100"}, {"cluster.device.curves.knee": 7})
    assert (scenario.cluster.device.name, scenario.cluster.device.curves.knee) == ("h100", 7)
    assert sim.validate(path, {"cluster.device": "h100"}).rows[0]["measured_s"] == 0.5


def test_the_reference_runs_load_and_are_credited():
    runs = read_runs(REFERENCE_RUNS)
    assert {scenario_of(run, {}, None).model.moe is None for run in runs} == {True, False}
    assert all(run.source and run.notes for run in runs)
