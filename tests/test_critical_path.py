"""The critical path, what it names, and the levers."""

import json
import shlex
from itertools import pairwise

import pytest
from core_cases import HIDDEN, MOE, REALISTIC, SEQ, UP, close, drawn, simulated, toy
from page_cases import sampled

import sim
from sim.analysis.bottlenecks import bottlenecks
from sim.analysis.critical_path import critical_path
from sim.cli.main import main
from sim.cli.options import overrides
from sim.report.explanation import set_option
from sim.report.findings import findings


def path_of(result):
    return critical_path(result.details.run)


def bottlenecks_of(result):
    return bottlenecks(result, path_of(result))


@pytest.mark.parametrize("seed", range(80))
def test_the_path_is_unbroken_and_sums_to_the_step(seed):
    result = sampled(seed, most_devices=16)
    path = path_of(result)
    assert (path.tasks[0].start, path.tasks[-1].end) == (0, result.step_time_s)
    op_tasks = result.details.run.op_tasks
    for earlier, later in pairwise(path.tasks):
        assert later.start == close(earlier.end, 1e-14)
        assert earlier in [
            op_tasks(each.group).last_op[each] if each.overlap else each for each in later.after
        ]
    assert list(path.seconds) == list(result.breakdown_s)
    assert sum(path.seconds.values()) == close(result.step_time_s)
    assert min(path.seconds.values()) >= 0
    found = bottlenecks(result, path)
    assert json.loads(json.dumps(found)) == found
    assert len(list(findings(result, path.seconds, found))) > len(found)


@pytest.mark.parametrize(
    "keys",
    [
        {"recompute": "full"},
        {"devices": 4, "tp": 2, "overlap": ["tp"]},
        {"devices": 4, "ep": 4, "load": "zipf", "exponent": 1},
    ],
)
def test_with_one_stream_the_path_is_the_mean_devices_step(keys):
    result = simulated(REALISTIC, MOE, **keys)
    assert path_of(result).seconds == pytest.approx(result.breakdown_s, rel=1e-9, abs=1e-12)


def test_one_micro_batch_crosses_every_stage_and_both_sends():
    alone, piped = simulated(), simulated(devices=2, pp=2)
    seconds = path_of(piped).seconds
    assert seconds["compute"] == close(alone.breakdown_s["compute"])
    assert seconds["pp"] == close(2 * SEQ * HIDDEN * 2 / UP)  # a 16-bit activation there, its gradient back
    assert seconds["bubble"] == 0 < piped.breakdown_s["bubble"]


def test_a_slow_rank_is_named_and_its_excess_is_imbalance():
    even, slow = simulated(devices=2, tp=2), simulated(devices=2, tp=2, slow_devices={1: 3})
    work = even.breakdown_s["compute"] + even.breakdown_s["optimizer"]
    assert path_of(slow).seconds["imbalance"] == close((3 - (1 + 3) / 2) * work)
    assert (
        bottlenecks_of(simulated(devices=8, tp=2, pp=2, global_batch=8, slow_devices={3: 9}))["rank"]["rank"]
        == 3
    )


def test_the_heavy_stage_and_one_of_its_layers_are_named():
    found = bottlenecks_of(simulated(devices=3, pp=3, layers=6, stage_layers=[1, 4, 1], global_batch=8))
    assert found["stage"]["stage"] == 1
    assert (found["layer"]["layer"], found["layer"]["alike"]) == (1, 4)


def test_equal_layers_within_one_overlapped_op_hold_equal_time():
    keys = {"devices": 4, "pp": 2, "ep": 2, "layers": 5, "stage_layers": [4, 1], "global_batch": 16}
    result = simulated(MOE, {"model.moe.dense_layers": 3}, overlap=["ep"], **keys)
    by_layer = path_of(result).by_layer
    assert by_layer[0] == close(by_layer[1]) == by_layer[2]


def test_the_hot_expert_is_named(tmp_path):
    loads = [
        f"{layer},{expert},{9 if (layer, expert) == (1, 5) else 3}" for layer in (0, 1) for expert in range(8)
    ]
    (tmp_path / "loads.csv").write_text("\n".join(["layer,expert,tokens", *loads]))
    found = bottlenecks_of(simulated(MOE, devices=4, ep=4, trace=tmp_path / "loads.csv"))["expert"]
    assert (found["layer"], found["expert"], found["rank"]) == (1, 5, 2)
    assert found["expert_over_mean"] == close(9 / (30 / 8))
    assert found["rank_over_mean"] == close((9 + 3) / (30 / 4)) == found["fullest_over_mean"]


def test_the_slow_link_is_named():
    slow = [{"rank": 2, "fabric": "scale_up", "factor": 10}]
    found = bottlenecks_of(simulated(devices=4, tp=4, slow_links=slow))["link"]
    assert found["traffic"] == "tp"
    assert "2" in (found["source"], found["target"])
    assert found["bandwidth"] == close(UP / 10)


@pytest.mark.parametrize("seed", range(6))
def test_each_lever_is_repeated_by_its_set_option(seed):
    scenario = toy(drawn(seed, most_devices=8))
    levers = sim.explain(scenario, jobs=1).levers
    assert [each.step_time_s for each in levers] == sorted(each.step_time_s for each in levers)
    for lever in levers:
        changed = sim.load(scenario, overrides(shlex.split(set_option(lever))[1:]))
        assert changed != scenario
        assert changed == sim.load(scenario, {lever.key: lever.change})
        assert sim.simulate(changed).step_time_s == lever.step_time_s


def test_twice_the_only_limit_halves_the_step():
    starved = toy({"cluster.device.memory_bandwidth": "1 GB/s"})
    best, *others = sim.explain(starved, jobs=1).levers
    assert (best.key, best.gain) == ("cluster.device.memory_bandwidth", close(0.5))
    assert [(each.key, each.gain) for each in others] == [("cluster.device.flops", close(0))]


def test_every_kind_of_lever_is_tried_where_it_applies():
    keys = {"devices": 16, "pp": 2, "ep": 4, "global_batch": 32, "load": "uniform", "slow_devices": {3: 2}}
    explanation = sim.explain(toy(MOE, REALISTIC, **keys), jobs=2)
    assert {lever.key for lever in explanation.levers} == {
        *("cluster.device.flops", "cluster.device.memory_bandwidth", "cluster.slow_devices"),
        *("cluster.scale_up.bandwidth", "cluster.scale_out.bandwidth", "routing.load", "routing.placement"),
        *("software.overlap", "software.cuda_graphs", "training.micro_batch", "layout.schedule", "layout"),
    }


def test_the_command_gives_json_or_sentences(tmp_path, capsys):
    (tmp_path / "toy.json").write_text(json.dumps(toy(devices=2, pp=2).to_dict()))
    printed = []
    for more in (["--json"], []):
        with pytest.raises(SystemExit, match="0"):
            main(["explain", str(tmp_path / "toy.json"), "--jobs", "1", *more])
        printed.append(capsys.readouterr().out)
    document = json.loads(printed[0])
    assert sum(document["critical_path_s"].values()) == close(document["step_time_s"])
    assert {"key", "change", "step_time_s"} <= set(document["levers"][0])
    assert "micro_batch x dp = 2 x 1" in document["refused"]["micro-batches of 2"]
    assert "--set 'cluster.device.flops={bf16: 200 TFLOP/s}'" in printed[1]
