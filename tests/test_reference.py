"""Symmetry reduction, fast-forwarding, work clocks and link classes must not change an answer."""

import numpy as np
import pytest
from core_cases import MOE, REALISTIC, SCHEDULES, TRAFFIC, close, drawn, toy, vpp_of
from reference import Reference, fair_rates, unreduced

import sim
from sim.analysis.summary import summarise
from sim.simulation import run_program

SKEW = {"routing": {"load": "zipf", "exponent": 1.2}}
SLOW_LEAVES = {"cluster.scale_out": {"kind": "fat-tree", "nodes_per_leaf": 2, "oversubscription": 4}}


def reduces_roughly(result):
    return any("share links unevenly" in sentence for sentence in result.assumptions)


def check_step(scenario):
    result, reference = sim.simulate(scenario), Reference(scenario)
    expected = reference.step_time()
    if reduces_roughly(result):
        assert result.step_time_s == close(expected, 0.012)
        result = summarise(run_program(*unreduced(scenario)))
    assert result.step_time_s == close(expected)
    return result, reference


def breakdown_error(result, reference):
    """The largest gap between a part of the breakdown and its true mean, as a share of the step."""
    seconds = result.breakdown_s
    parts = {kind: seconds[kind] for kind in (*TRAFFIC, "host")}
    parts["busy"] = seconds["compute"] + seconds["recompute"] + seconds["optimizer"]
    parts["idle"] = seconds["imbalance"] + seconds["bubble"]
    return max(abs(parts[kind] - mean) for kind, mean in reference.breakdown().items()) / result.step_time_s


def test_the_reference_shares_links_max_min():
    # Link 0 holds the first two to 1/2; the third gets the 3/4 that is left of link 1.
    assert fair_rates([{0: 1.0}, {0: 1.0, 1: 0.5}, {1: 1.0}, {}]) == close([0.5, 0.5, 0.75, 1.0])


@pytest.mark.parametrize("seed", range(120))
def test_random_scenarios_take_as_long_as_rank_by_rank(seed):
    scenario = toy(drawn(seed))
    error = breakdown_error(*check_step(scenario))
    even = scenario.routing.load == "balanced" and not scenario.cluster.slow_devices
    # The breakdown follows a rank of mean load, which is exact if all ranks are alike and never slowed.
    assert error < (1e-9 if even and scenario.software.exact else 0.02)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("dispatcher", ["alltoall", "deepep"])
def test_skewed_pairs_with_a_straggler(schedule, dispatcher):
    scenario = toy(
        MOE, SKEW, REALISTIC, devices=8, scale_up={"size": 2}, layers=4, ep=4, pp=2, global_batch=16,
        vpp=vpp_of(schedule), schedule=schedule, dispatcher=dispatcher,
        overlap=["ep", "pp", "dp_grad"], slow_devices={1: 1.3},
    )  # fmt: skip
    assert breakdown_error(*check_step(scenario)) < 0.02


@pytest.mark.parametrize("load", ["balanced", "uniform"])
@pytest.mark.parametrize(
    "keys",
    [
        {"schedule": "dualpipe", "pp": 2},
        {"schedule": "1f1b", "pp": 2, "tp": 2, "overlap": ["ep", "tp", "dp_grad", "dp_param"]},
        {"schedule": "1f1b", "pp": 1, "cp": 2, "zero": 2},
    ],
)
def test_long_pairs_that_fast_forward_and_are_disturbed(keys, load):
    """With several layers a pair sleeps through most of its ops."""
    fast_links = {"scale_up": {"size": 2, "bandwidth": "400 GB/s"}, "scale_out": {"bandwidth": "200 GB/s"}}
    keys = {"overlap": ["ep", "pp"]} | fast_links | keys
    scenario = toy(MOE, REALISTIC, devices=8, layers=10, ep=4, global_batch=24, load=load, **keys)
    assert breakdown_error(*check_step(scenario)) < 0.02


@pytest.mark.parametrize("fault", [{"factor": 3}, {"dead": True}])
def test_replicas_are_reduced_around_a_faulty_link(monkeypatch, fault):
    monkeypatch.setattr("sim.cost.symmetry.CHEAP_LAYER_PASSES", 0)
    keys = {"devices": 32, "scale_up": {"size": 2}, "pp": 2, "global_batch": 32}
    scenario = toy(SLOW_LEAVES, slow_links=[{"rank": 5} | fault], **keys)
    result = sim.simulate(scenario)
    # Ranks 4 and 5 share a node and stand alone; 6 and 7 share their leaf; the other twelve are alike.
    assert [len(each) for each in result.details.run.world.classes] == [12, 1, 1, 2]
    assert result.step_time_s == close(Reference(scenario).step_time(), 0.012)


def with_trace(seed, path):
    """A random scenario whose loads differ by micro-batch, layer and sender."""
    rng = np.random.default_rng(seed)
    counts = rng.uniform(1, 3, (1, *rng.choice([1, 3], 2), rng.choice([1, 4]), 8))
    sim.save_trace(path, counts=counts, axes=["step", "micro_batch", "layer", "source", "expert"])
    changes = drawn(seed) | MOE | {"layout.sequence_parallel": True}
    return toy(changes, layers=max(3, changes["model.layers"]), trace=path)


@pytest.mark.parametrize("seed", range(12))
def test_replayed_traces_take_as_long_as_rank_by_rank(tmp_path, seed):
    check_step(with_trace(seed, tmp_path / "trace.npz"))


def test_a_pair_keeps_its_expert_time_when_all_ranks_are_equally_slow():
    check_step(toy(MOE, devices=2, ep=2, overlap=["ep"], global_batch=8, slow_devices={0: 2, 1: 2}))


def test_equal_sends_on_a_crowded_uplink_slow_compute_as_single_ones_do():
    scenario = toy(
        REALISTIC, SLOW_LEAVES, devices=8, scale_up={"size": 2}, pp=2, global_batch=16, overlap=["pp"]
    )
    result, _ = check_step(scenario)
    assert not reduces_roughly(result)
    assert any("stay in step" in sentence for sentence in result.assumptions)


def test_replicas_under_a_stragglers_leaf_are_set_apart():
    scenario = toy(
        SLOW_LEAVES, devices=24, scale_up={"size": 2}, layers=3, pp=3, global_batch=24, slow_devices={6: 1.5}
    )
    result, _ = check_step(scenario)
    classes = [each.tolist() for each in result.details.run.world.classes]
    assert classes == [[0, 1, 2, 3], [4, 5, 7], [6]]


def test_equal_replicas_are_simulated_once():
    result = sim.simulate(toy(MOE, devices=64, pp=2, ep=8, global_batch=64))
    assert len(result.details.run.graph.tables) == 2
    assert not reduces_roughly(result)


def test_a_stage_that_ends_inside_a_node_is_named_as_a_shortcut():
    uneven = {"devices": 12, "scale_up": {"size": 4}, "pp": 2, "tp": 2}
    assert not reduces_roughly(sim.simulate(toy(**uneven)))  # small enough to simulate whole
    assert reduces_roughly(sim.simulate(toy(**uneven, layers=64, global_batch=96)))
