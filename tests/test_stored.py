"""Files that users keep from a release still open whole. Add to tests/stored; never edit what is there."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml
from core_cases import close, simulated

import sim
from sim.formats.graphs import read_graph
from sim.formats.runs import read_runs
from sim.formats.traces import read_trace
from sim.spec.units import DIMENSIONS

STORED = Path(__file__).parent / "stored" / "0.1"
TYPED = STORED / "typed.yaml"


def written(name):
    return yaml.safe_load((STORED / name).read_text())


def meaning(value):
    """100 Gb/s and 12.5 GB/s are the same value."""
    for dimension in DIMENSIONS if isinstance(value, str) else ():
        with suppress(ValueError):
            return dimension.name, float(f"{dimension.parse(value):.12g}")
    return value


def assert_kept(stored, loaded, path=""):
    if not isinstance(stored, dict):
        assert meaning(loaded) == meaning(stored), path
        return
    for key, value in stored.items():
        assert_kept(value, loaded[str(key)], f"{path}.{key}")


def test_a_typed_scenario_and_its_device_keep_every_key():
    stored = written("typed.yaml")
    stored["cluster"]["device"] = written("device.yaml")
    stored["software"]["name"] = stored["software"].pop("base")
    assert_kept(stored, sim.load(TYPED).to_dict())


def test_a_shown_scenario_keeps_every_key_and_runs():
    scenario = sim.load(STORED / "shown.yaml")
    assert_kept(written("shown.yaml"), scenario.to_dict())
    assert sim.simulate(scenario).step_time_s > 0


def test_a_profile_keeps_every_key():
    assert_kept(written("profile.yaml"), sim.load(TYPED, profile=STORED / "profile.yaml").to_dict())


def test_a_graph_keeps_every_link_and_carries_traffic():
    graph = read_graph(STORED / "graph.yaml")
    expected = dict.fromkeys([(0, "left"), (1, "left"), (2, "right"), (3, "right")], (50e9, 2e-6))
    expected["left", "right"] = (25e9, 5e-6)
    assert len(graph.edges) == len(expected)
    for ends, link in expected.items():
        assert (graph.edges[ends]["bandwidth"], graph.edges[ends]["latency"]) == close(link)
    assert simulated(devices=4, graph=str(STORED / "graph.yaml")).network_bytes["dp"] > 0


@pytest.mark.parametrize("name", ["trace.csv", "trace.npz"])
def test_a_trace_keeps_every_count(name):
    trace = read_trace(sim.load(TYPED, {"routing": {"trace": str(STORED / name)}}))
    assert (trace.steps, trace.layers) == ((100, 200), (1, 2, 3))
    assert np.array_equal(trace.counts, np.arange(1, 97).reshape(2, 2, 3, 2, 4))


def test_runs_keep_every_key():
    runs, lines = read_runs(STORED / "runs.jsonl"), (STORED / "runs.jsonl").read_text().splitlines()
    for run, line in zip(runs, lines, strict=True):
        loaded = vars(run) | {"measured": run.measured.model_dump(), "assumed": list(run.assumed)}
        assert_kept(json.loads(line), loaded)
    assert [sim.load(run.scenario, folder=run.folder).training.micro_batch for run in runs] == [2, 4]
