"""Collectives and shared links through the engine, against the textbook forms and hand-worked cases."""

import pytest
from core_cases import MOE, OUT, UP, close, simulated
from staged import block, run_stages, work

from sim.engine.run import run
from sim.engine.tasks import Task, TaskGraph, Transfer
from sim.model.operator import Collective

GB = 1e9
MS = 1e-3
LINK = {"bandwidth": "50 GB/s"}


def collective(pattern, ranks, size=GB, algorithm="ring", **keys):
    """The result of a step that is one collective of all ranks."""
    only = block([Collective("only", "tp", pattern, "tp", size)], [])
    wide = {"model.heads": 512, "software.all_reduce": algorithm}
    return run_stages([only], wide, devices=ranks, tp=ranks, **keys)


def seconds(*arguments, **keys):
    return collective(*arguments, **keys).step_time_s


@pytest.mark.parametrize(
    ("pattern", "latency", "expected"),
    [
        ("all_reduce", "5 us", 35.07 * MS),
        ("all_gather", "5 us", 17.535 * MS),
        ("all_to_all", "5 us", 17.505 * MS),  # one latency, as all sends are concurrent
        ("all_reduce", "0 us", 35 * MS),
        ("all_gather", "0 us", 17.5 * MS),
        ("reduce_scatter", "0 us", 17.5 * MS),
        ("ring", "5 us", 17.535 * MS),
    ],
)
def test_eight_ranks_on_a_switch(pattern, latency, expected):
    assert seconds(pattern, 8, scale_up=LINK | {"latency": latency}) == close(expected)


def test_a_send_takes_its_latency_and_its_bytes():
    result = simulated(devices=2, pp=2, scale_up=LINK | {"latency": "5 us"})
    activation = 1024 * 512 * 2
    assert result.breakdown_s["pp"] == close(2 * (5e-6 + activation / 50e9))  # both ends see both sends


@pytest.mark.parametrize("algorithm", ["ring", "tree", "hierarchical", "auto"])
def test_no_algorithm_beats_the_port(algorithm):
    assert seconds("all_reduce", 8, 100e6, algorithm, scale_up=LINK) >= 3.5 * MS * (1 - 1e-12)


def eight_nodes(inside, outside):
    return {
        "scale_up": {"bandwidth": inside, "latency": "1 us"},
        "scale_out": {"bandwidth": outside, "latency": "5 us"},
    }


def test_ring_and_tree_through_one_nics_worth_of_each_node():
    """Our rings use all 8 NICs of a node, so the one-NIC figures need NICs of an eighth of the rate."""
    fabrics = eight_nodes("450 GB/s", "6.25 GB/s")
    assert seconds("all_reduce", 64, **fabrics) == close(39.557 * MS)
    assert seconds("all_reduce", 64, algorithm="tree", **fabrics) == close(40.044 * MS)


def test_a_ring_uses_every_nic():
    latency = 14 * 5e-6 + 112 * 1e-6
    expected = latency + 39.375 * MS / 8
    assert seconds("all_reduce", 64, **eight_nodes("450 GB/s", "50 GB/s")) == close(expected)


def test_a_library_takes_the_tree_for_small_buffers_and_not_for_large():
    fabrics = eight_nodes("450 GB/s", "50 GB/s")
    for size, best in ((1e3, "tree"), (100 * GB, "hierarchical")):
        times = {each: seconds("all_reduce", 64, size, each, **fabrics) for each in ("ring", "tree", best)}
        assert seconds("all_reduce", 64, size, "auto", **fabrics) == close(min(times.values()))
        assert (times["tree"] < times["ring"]) == (best == "tree")


@pytest.mark.parametrize("size", [0.0, 1.0])
def test_empty_and_tiny_messages_end(size):
    assert seconds("all_to_all", 8, size, scale_up={"latency": "1 us"}) == close(1e-6 + 7 / 8 * size / UP)


def test_a_collective_of_all_follows_one_of_a_subgroup():
    steps = [
        Collective("few", "tp", "all_reduce", "tp", 1024),
        Collective("all", "cp", "all_gather", "cp", 1024),
    ]
    result = run_stages([block(steps, [])], devices=8, tp=4, cp=2)
    few, everyone = (result.timeline.set_index("name").loc[name] for name in ("few", "all"))
    assert few.end_s == everyone.start_s == close(2 * 3 / 4 * 1024 / UP)


def ends(*transfers):
    """When transfers of (seconds alone, share of each link) end, if all start together."""
    tasks = [
        Task("", [], transfer=Transfer("", "dp", (), 0.0, links), seconds=alone) for alone, links in transfers
    ]
    run(TaskGraph([], tasks))
    return [task.end for task in tasks]


def test_skewed_traffic_as_one_job_attains_the_bound_and_as_flows_does_not():
    """A sends 4 to C and 4 to D; four others send 1 each, two to C and two to D."""
    a, c, d = range(3)
    assert ends((8, {a: 1.0, c: 6 / 8, d: 6 / 8})) == [8]
    flows = [(4, {a: 1.0, c: 1.0}), (4, {a: 1.0, d: 1.0})] + [(1, {port: 1.0}) for port in (c, c, d, d)]
    assert ends(*flows) == close([9, 9, 3, 3, 3, 3])


def test_max_min_is_over_shares_of_each_jobs_speed_alone():
    """On capacity 3, SimGrid gives rate 1 to flows that consume 1 and 2: here 1/3 and 2/3 of the link each.

    We have no penalties. Two jobs that would fill the link get half each, and a third that needs little of
    it is held to the same share of its own speed.
    """
    assert ends((1, {0: 1 / 3}), (1, {0: 2 / 3})) == close([1, 1])
    assert ends((1, {0: 1.0}), (1, {0: 1.0}), (1, {0: 0.5})) == close([2.5, 2.5, 2.5])
    assert ends((1, {0: 1.0}), (3, {0: 1.0})) == close([2, 4])


def reduction_beside_all_to_all(overlap, **keys):
    """4 ranks, ep = 2. The last block's 1e9 gradients are ready as the first block's dispatch of 4 GB starts.

    Through its NIC a rank sends 2 x 3/4 x 4 GB = 6 GB for the all-reduce and 2 GB for the All-to-All.
    """
    first = block([work(1)], [Collective("dispatch", "ep", "all_to_all", "ep", 4 * GB)])
    last = block([work(0)], [work(0, "backward")], experts=True, parameters=1e9)
    result = run_stages(
        [first, last], MOE, devices=4, ep=2, zero=0, overlap=overlap, scale_up={"size": 1}, **keys
    )
    spans = result.timeline.set_index("name")
    return [spans.end_s[name] - spans.start_s[name] for name in ("dispatch", "gradients.all_reduce")]


def test_a_gradient_reduction_and_an_all_to_all_slow_each_other_on_one_nic():
    assert reduction_beside_all_to_all([]) == close([2 * GB / OUT, 6 * GB / OUT])
    # Each has half the NIC until the dispatch ends at 0.4 s; the reduction has 4 GB left, for 0.4 s more.
    assert reduction_beside_all_to_all(["dp_grad"]) == close([0.4, 0.8])


def test_oversubscription_makes_them_meet_on_the_uplinks():
    # A leaf holds one rank, at a quarter of its NIC's rate.
    narrow = {"kind": "fat-tree", "nodes_per_leaf": 1, "oversubscription": 4}
    assert reduction_beside_all_to_all(["dp_grad"], scale_out=narrow) == close([1.6, 3.2])
    # With an expert group under each leaf, only the ring crosses the uplinks, of 2 x 10 / 4 = 5 GB/s. It then
    # takes 1.2 s alone and fills half a NIC, so both run at 2/3 until the dispatch ends at 0.3 s.
    narrow["nodes_per_leaf"] = 2
    assert reduction_beside_all_to_all([], scale_out=narrow) == close([0.2, 1.2])
    assert reduction_beside_all_to_all(["dp_grad"], scale_out=narrow) == close([0.3, 1.3])


def test_a_transfer_slows_the_compute_beside_it():
    # 1 s of work beside a transfer of 0.5 s, which holds a fifth of the compute units and no HBM to speak of.
    beside = Collective("beside", "tp", "all_gather", "tp", 1e3, overlapped=(work(1),))
    costs = {"software.exact": False, "software.costs.collective_compute_share": 0.2}
    alone = run_stages([block([work(1)], [])], costs, devices=2, tp=2).step_time_s
    slow_link = {"latency": "0.5 s", "startup": "0 us"}
    both = run_stages([block([beside], [])], costs, devices=2, tp=2, scale_up=slow_link).step_time_s
    assert both - alone == close(0.5 * 0.2, 1e-3)


def test_a_mesh_gives_a_small_group_only_its_own_links():
    mesh = {"kind": "mesh"}
    assert seconds("all_gather", 8, scale_up=mesh) == close(7 / 8 * GB / UP)
    assert seconds("all_to_all", 8, scale_up=mesh) == close(7 / 8 * GB / UP)
    assert seconds("all_gather", 2, scale_up=mesh) == close(GB / 2 / (UP / 7))


def test_an_all_to_all_on_a_torus_pays_for_its_hops():
    # On a ring of 8 a rank's 7 messages make 16 hops in all, over two links of half the bandwidth.
    ring = {"kind": "torus", "shape": [8]}
    assert seconds("all_to_all", 8, scale_up=ring) == close(16 * GB / 8 / UP)
    assert seconds("all_gather", 8, scale_up=ring) == close(7 / 8 * GB / UP)
    # On 4 x 4, a mean of 1 hop along each side.
    square = {"kind": "torus", "size": 16, "shape": [4, 4]}
    assert seconds("all_to_all", 16, scale_up=square) == close(2 * GB / UP)


def test_a_slow_link_sets_the_time_of_its_collective():
    slow = [{"rank": 3, "fabric": "scale_up", "factor": 4}]
    assert seconds("all_reduce", 8, slow_links=slow) == close(4 * 2 * 7 / 8 * GB / UP)
    slow = [{"between": ["2", "5"], "factor": 3}]
    assert seconds("all_to_all", 8, scale_up={"kind": "mesh"}, slow_links=slow) == close(3 * 7 / 8 * GB / UP)


def test_a_dead_nic_doubles_its_neighbours_load():
    healthy = seconds("all_to_all", 16)
    assert healthy == close(GB / 2 / OUT)
    assert seconds("all_to_all", 16, slow_links=[{"rank": 3, "dead": True}]) == close(2 * healthy)


def test_traffic_goes_round_a_dead_link():
    # A ring of 4 cut between 0 and 1 is a line, whose middle link carries 4 messages each way.
    ring, cut = {"kind": "torus", "size": 4, "shape": [4]}, [{"between": ["0", "1"], "dead": True}]
    assert seconds("all_to_all", 4, scale_up=ring, slow_links=cut) == close(4 * GB / 4 / (UP / 2))
