"""Shared links, kernel tables and launch shares, each against a direct calculation."""

import random

import numpy as np
import pytest
from core_cases import HBM, MOE, OUT, close, simulated, toy
from staged import block, run_stages, work
from test_costs import FREE, OPTIMIZER_LAUNCHES, costs, step

import sim
from sim.cost.kernel_table import Counts, KernelTable
from sim.engine.sharing import Claim, Links, max_min
from sim.hardware.kernel import Kernel, Quantity
from sim.model.block import assemble
from sim.model.operator import Collective, Operator, kernels_of
from sim.pipeline.pipeline import Pipeline


class Flow:
    """A job and its transfer."""

    def __init__(self, links, weight):
        self.links, self.weight, self.rate = links, weight, 1.0

    def set_rate(self, _, rate):
        self.rate = rate


def test_what_a_stopped_claim_leaves_goes_to_the_others_by_weight():
    claims = [Claim({0: 1.0}, 2.0, ceiling=0.1), Claim({0: 1.0}, 1.0), Claim({0: 1.0}, 2.0)]
    assert [grant.rate for grant in max_min(claims)] == close([0.1, 0.6, 0.3])


@pytest.mark.parametrize("seed", range(5))
def test_rates_that_are_updated_locally_are_those_of_the_whole_network(seed):
    rng, links, flows = random.Random(seed), Links(), []
    for turn in range(300):
        if turn > 100 and rng.random() < 0.5:
            flow = flows.pop(rng.randrange(len(flows)))
            links.leave(0.0, flow, flow)
        else:
            crossed = {link: rng.uniform(0.3, 1) for link in rng.sample(range(40), rng.choice([1, 1, 1, 2]))}
            flows.append(flow := Flow(crossed, rng.choice([1.0, 2.0])))
            links.join(0.0, flow, flow)
        whole = max_min([Claim(each.links, each.weight) for each in flows])
        assert [each.rate for each in flows] == close([grant.rate for grant in whole])


def test_a_kernel_table_gives_the_kernels_own_times_and_weighs_fractions():
    scenario = sim.load("mixtral-8x7b")
    kernels = tuple(each for each in kernels_of(Pipeline(scenario).blocks[0][1].forward) if each.quantity)
    table = KernelTable(scenario.cluster.device, scenario.software, kernels)
    rows = np.arange(5000, 6000)
    assert table(Counts(rows * 1.0)).tolist() == close(table.exactly(rows).tolist(), 1e-4)
    below, above = table.exactly(np.array([128, 129]))
    assert table(Counts(np.array([128.25]))).item() == close(0.75 * below + 0.25 * above)


def test_a_kernel_that_overlaps_in_part_is_launched_once():
    sliced = Collective("gather", "tp", "all_gather", "tp", 0.0, overlapped=(work(0),), overlapped_share=0.5)
    assert step([sliced], [], costs(launch_time="1 s"), devices=2, tp=2) == close(1 + OPTIMIZER_LAUNCHES)


def test_an_experts_kernel_hides_as_much_launching_as_it_lasts():
    scenario = toy(MOE)
    rows = Quantity("expert_rows", scenario.local_rows, scenario.local_experts)
    experts = Kernel("experts", "work", 2 * HBM / rows.usual, quantity=rows)
    operators = [Operator("experts", (experts, work(0, launches=5)), quantity=rows)]
    result = run_stages([assemble([operators])], FREE, MOE, costs(launch_time="1 s"))
    assert result.step_time_s == close((1 + 5 - 2) + 2 + OPTIMIZER_LAUNCHES)


def test_a_slow_device_is_as_slow_in_recomputation_as_in_the_rest():
    usual, slow = (simulated(recompute="full", slow_devices=each).breakdown_s for each in ({}, {0: 3}))
    assert (slow["recompute"], slow["compute"]) == close((3 * usual["recompute"], 3 * usual["compute"]))


def test_the_first_half_of_dualpipes_micro_batches_enters_at_rank_0():
    scenario = toy(layers=4, devices=4, pp=4, schedule="dualpipe", global_batch=8)
    for rank, batches in ((0, [0, 1, 2, 3]), (3, [4, 5, 6, 7])):
        rows = sim.program(scenario, rank)
        assert [row["micro_batch"] for row in rows if (row["action"], row["stage"]) == ("F", 0)] == batches


def test_stages_that_share_an_uplink_slow_each_others_collectives():
    """Both stages' TP groups span the two leaves. They gather at once for all but the first and last."""
    fabric = {"kind": "fat-tree", "nodes_per_leaf": 2, "oversubscription": 2}
    keys = {"devices": 4, "tp": 2, "pp": 2, "order": "pp-tp-dp", "scale_up": {"size": 1}, "scale_out": fabric}
    second = Collective("gather", "tp", "all_gather", "tp", 2 * OUT)
    result = run_stages([block([second], [])], schedule="gpipe", global_batch=3, **keys)
    assert result.step_time_s == close(1 + 2 * 2 + 1)
