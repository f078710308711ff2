"""The operator timeline, and the traces that are written from it."""

import gzip
import json
import re
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from core_cases import HIDDEN, MOE, REALISTIC, SEQ, TRAFFIC, close, simulated, toy
from page_cases import sampled

import sim
from sim.analysis.breakdown import length, union
from sim.analysis.timeline import timeline
from sim.cli.main import main
from sim.formats import chrome_trace


def traced(folder, result, ranks=None):
    chrome_trace.write_chrome_trace(folder / "trace.json", result, ranks)
    by_phase = defaultdict(list)
    for event in json.loads((folder / "trace.json").read_text())["traceEvents"]:
        by_phase[event["ph"]].append(event)
    return by_phase


def nanoseconds(event):
    return round(event["ts"] * 1000), round(event["ts"] * 1000) + round(event["dur"] * 1000)


def test_gradient_and_parameter_transfers_carry_their_buffers(tmp_path):
    result = simulated(devices=4, zero=1, grad_dtype="fp32", overlap=["dp_grad", "dp_param"])
    parameters = result.params["total"]
    slices = [each for each in traced(tmp_path, result, [0])["X"] if each["cat"] == "dp"]
    for name, width in (("gradients.reduce_scatter", 4), ("parameters.all_gather", 2)):
        assert sum(each["args"]["bytes"] for each in slices if each["name"] == name) == parameters * width


def test_an_operator_of_more_flops_than_an_integer_holds_is_traced(tmp_path):
    tokens, heads, width = 2**27, 8, 128
    model = {"layers": 1, "hidden": heads * width, "heads": heads, "ffn_hidden": 64, "vocab": 64}
    cluster, training = {"device": "h100", "devices": 1}, {"seq_len": tokens, "global_batch": 1}
    result = sim.simulate(sim.load({"model": model, "cluster": cluster, "training": training}))
    cores = [each for each in traced(tmp_path, result)["X"] if each["name"] == "attention.core"]
    forward = 2 * heads * (tokens**2 // 2) * 2 * width  # 2**65
    assert [each["args"]["flops"] for each in cores] == [forward, 2 * forward]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "toy.json").write_text(json.dumps(toy(devices=8, pp=2, global_batch=8).to_dict()))

    def command(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["run", "toy.json", *arguments])
        return stopped.value.code, capsys.readouterr()

    return command


@pytest.mark.parametrize("seed", range(25))
def test_all_ranks_timelines_add_up_to_the_ledger_and_the_breakdown(seed):
    result = sampled(seed)
    devices = result.scenario.cluster.devices
    table = timeline(result.details.run, range(devices))
    assert table.flops.sum() == close(result.flops["executed"], 1e-6)
    assert table.start_s.min() >= 0
    assert table.end_s.max() <= result.step_time_s * (1 + 1e-12)
    working = table[(table.stream == "compute") & (table.kind != "host")]
    expected = sum(result.breakdown_s[kind] for kind in ("compute", "recompute", "optimizer"))
    assert (working.end_s - working.start_s).sum() / devices == close(expected, 1e-6)


@pytest.mark.parametrize("seed", range(25))
def test_no_slices_of_a_thread_overlap_and_every_thread_is_named(seed, tmp_path):
    result = sampled(seed)
    events, threads = traced(tmp_path, result), defaultdict(list)
    for event in events["X"]:
        threads[event["pid"], event["tid"]].append(nanoseconds(event))
    for slices in threads.values():
        assert all(start <= end <= following for (start, end), (following, _) in pairwise(slices))
    assert set(threads) <= {
        (each["pid"], each["tid"]) for each in events["M"] if each["name"] == "thread_name"
    }
    marked = [nanoseconds(event) for event in events["X"] if event["cat"] == "critical path"]
    critical = union([np.transpose(marked)])
    assert length(critical) == pytest.approx(result.step_time_s * 1e9, rel=1e-4)


def test_arrows_join_each_send_to_its_receive(tmp_path):
    events = traced(tmp_path, simulated(devices=3, pp=3, layers=3, global_batch=4, overlap=["pp"]))
    assert len(events["s"]) == len(events["f"]) == 4 * 2 * 2  # micro-batches, boundaries, directions

    def under(arrow):
        here = (each for each in events["X"] if (each["pid"], each["tid"]) == (arrow["pid"], arrow["tid"]))
        return next(
            each for each in here if nanoseconds(each)[0] <= round(arrow["ts"] * 1000) < nanoseconds(each)[1]
        )

    for start, finish in zip(events["s"], events["f"], strict=True):
        send, receive = under(start), under(finish)
        assert (send["name"], receive["name"], start["id"]) == (
            "pipeline.send",
            "pipeline.receive",
            finish["id"],
        )
        assert send["args"] == receive["args"]
        assert send["args"]["bytes"] == SEQ * HIDDEN * 2
        assert finish["pid"] - start["pid"] == (1 if "F" in send["args"]["pass"] else -1)


def test_slices_carry_the_flops_and_the_counter_reaches_the_peak(tmp_path):
    result = simulated(global_batch=2)
    events = traced(tmp_path, result)
    assert sum(each.get("args", {}).get("flops", 0) for each in events["X"]) == close(
        result.flops["executed"]
    )
    levels = [each["args"]["bytes"] for each in events["C"]]
    assert max(levels) == close(result.memory["peak_bytes"])
    assert levels[-1] == close(
        sum(result.memory[f"{part}_bytes"] for part in ("weights", "gradients", "optimizer"))
    )


def test_the_default_ranks_are_those_of_the_slow_replica(tmp_path):
    result = simulated(devices=8, tp=2, pp=2, global_batch=8, slow_devices={7: 4})
    assert {event["pid"] for event in traced(tmp_path, result)["X"]} >= {2, 7}
    assert {event["pid"] for event in traced(tmp_path, result, [5, 1])["X"]} == {1, 5}


def test_hta_files_keep_to_what_hta_needs(tmp_path):
    result = simulated(MOE, REALISTIC, devices=4, pp=2, ep=2, global_batch=8, overlap=["ep"])
    files = chrome_trace.write_hta_traces(tmp_path / "hta", result, [1, 2])
    for rank, file in zip((1, 2), files, strict=True):
        assert re.search(r'"rank":\s+(\d+)', file.read_text())[1] == str(rank)
        events = json.loads(file.read_text())["traceEvents"]
        assert all(each["cat"] == "kernel" and each["args"]["stream"] > 0 for each in events)
        assert all(isinstance(each["ts"], int) and isinstance(each["dur"], int) for each in events)
        transfers = timeline(result.details.run, [rank]).kind.isin(TRAFFIC).sum()
        assert sum(bool(re.match("nccl.*Kernel", each["name"])) for each in events) == transfers > 0


def test_a_trace_past_the_limit_is_refused_and_the_old_file_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(chrome_trace.writing, "MOST_OPERATORS", 200)
    (tmp_path / "trace.json").write_text("old")
    with pytest.raises(sim.ScenarioError, match="limit of 200 operators; name at most"):
        traced(tmp_path, simulated(devices=8), range(8))
    assert (tmp_path / "trace.json").read_text() == "old"


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [(["0,5 - 7"], {0, 5, 6, 7}), (["ALL"], set(range(8))), (["[1; 2]", "4"], {1, 2, 4})],
)
def test_the_command_writes_all_its_files(run, tmp_path, ranks, expected):
    chosen = [word for text in ranks for word in ("--ranks", text)]
    code, printed = run("--trace", "t.json.gz", "--hta", "hta", "--html", "r.html", "--json", *chosen)
    assert code == 0
    assert json.loads(printed.out)["step_time_s"] > 0
    events = json.loads(gzip.decompress((tmp_path / "t.json.gz").read_bytes()))["traceEvents"]
    assert {event["pid"] for event in events} == expected
    assert {file.name for file in (tmp_path / "hta").iterdir()} == {f"rank-{rank}.json" for rank in expected}
    assert (tmp_path / "r.html").read_text(encoding="utf-8").startswith("<!DOCTYPE html>")
    assert "other files" in run("--hta", "hta", "--ranks", "3")[1].err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--ranks 1", "add --trace"),
        ("--trace t.json --ranks 8", "ranks are 0 to 7"),
        ("--trace t.json --ranks 0-99999999999999", "ranks are 0 to 7"),
        ("--trace t.json --ranks 3-1", "rising ranges"),
        ("--trace t.json --ranks ,", "rising ranges"),
        ("--trace loads.csv", "routing.trace=loads.csv"),
        ("--trace toy.json", "already reads or writes"),
        ("--trace t.json --html t.json", "already reads or writes"),
        ("--hta toy.json", "name a folder"),
        ("--html nowhere/r.html", "no folder"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(run, tmp_path, arguments, message):
    code, printed = run(*arguments.split())
    assert (code, printed.out) == (2, "")
    assert message in printed.err
    assert [file.name for file in tmp_path.iterdir()] == ["toy.json"]
