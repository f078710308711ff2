import pytest

import sim
from sim.formats.host_lists import expand_hosts

LEAVES = "SwitchName=a Nodes=n[01-04]\nSwitchName=b Nodes=n[05-06,09]\n"
TREE = LEAVES + "SwitchName=top Switches=a,b\n"
BLOCKS = "BlockName=r1 Nodes=n[1-16]\nBlockName=r2 Nodes=n[17-32]\nBlockSizes=16,32\n"


@pytest.fixture
def load(tmp_path):
    def load(text, devices, key="slurm", **more):
        (tmp_path / "topology.conf").write_bytes(text.encode())
        cluster = {"device": "h100", "devices": devices, key: "topology.conf"} | more
        training = {"seq_len": 128, "global_batch": devices}
        return sim.load({"model": "llama-3-8b", "cluster": cluster, "training": training}, folder=tmp_path)

    return load


def test_host_lists():
    assert expand_hosts("gpu[08-10,12],login") == ["gpu08", "gpu09", "gpu10", "gpu12", "login"]
    assert expand_hosts("r[1-2]n[1,3]x") == ["r1n1x", "r1n3x", "r2n1x", "r2n3x"]


@pytest.mark.parametrize("key", ["slurm", "graph"])
def test_a_tree_gives_the_leaves_and_keeps_the_bandwidth(load, key):
    cluster = load(TREE, 56, key, scale_out={"bandwidth": "100 Gb/s"}).cluster
    assert (cluster.scale_out.nodes_per_leaf, cluster.scale_out.leaves_per_pod) == ((4, 3), None)
    assert (cluster.scale_out.bandwidth, cluster.graph) == (12.5e9, None)


def test_a_typed_file_reads_as_a_clean_one(load):
    typed = "\ufeff# ours\r\n\r\nswitchname = a\tNODES=n[01-02], \\\r\n n[03-04] LinkSpeed=1 # x\r\n"
    assert load(typed + TREE.split("\n", 1)[1], 56).cluster == load(TREE, 56).cluster


def test_pods_follow_the_switches_above_the_leaves(load):
    leaves = "".join(f"SwitchName=l{i} Nodes=n{i}x[0-{i}]\n" for i in range(3))
    spines = "SwitchName=p0 Switches=l0,l2\nSwitchName=p1 Switches=l[0,2]\nSwitchName=q Switches=l1\n"
    out = load(leaves + spines + "SwitchName=core Switches=p[0-1],q", 48).cluster.scale_out
    assert (out.nodes_per_leaf, out.leaves_per_pod) == ((1, 3, 2), (2, 1))


def test_a_node_on_several_rails_counts_once(load):
    rails = "SwitchName=r0 Nodes=n[1-4]\nSwitchName=r1 Nodes=n[1-4]\nSwitchName=top Switches=r[0-1]"
    with pytest.raises(sim.ScenarioError, match="it has 4 nodes"):
        load(rails, 64)


def test_blocks_are_racks_or_leaves_as_the_device_has_it(load):
    racks = load(BLOCKS, 128, scale_up={"size": 72})
    assert racks.cluster.scale_up.size == 16 * 4
    assert sim.load(racks.to_dict()).cluster == racks.cluster
    servers = load(BLOCKS, 128).cluster
    assert (servers.scale_up.size, servers.scale_out.nodes_per_leaf) == (8, 16)


def test_a_job_may_stay_inside_one_of_two_fabrics(load):
    assert load(LEAVES, 32).cluster.scale_out.nodes_per_leaf == 4
    with pytest.raises(sim.ScenarioError, match=r"unconnected fabrics \(4 nodes with a, 3 nodes with b\)"):
        load(LEAVES, 40)


def test_a_loaded_scenario_needs_the_file_no_more(load, tmp_path):
    scenario = load(TREE, 56)
    (tmp_path / "topology.conf").unlink()
    assert sim.load(scenario, {"layout.tp": 2}).cluster == scenario.cluster


def test_a_shape_that_contradicts_the_file_is_refused(load):
    with pytest.raises(sim.ScenarioError, match="nodes_per_leaf"):
        load(TREE, 56, scale_out={"nodes_per_leaf": 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SwitchName=a Nodes=n[1-99999999999]", "line 1: more names than the limit"),
        ("SwitchName=a Nodes=n[4-1]", "runs backwards"),
        ("SwitchName=a Nodes=n[1-4", "no host list"),
        ("SwitchName=a Node=n1", "did you mean 'nodes'"),
        ("RingName=a Nodes=n1", "no key of a tree or block"),
        (TREE + "SwitchName=a Nodes=x", "line 4: a is defined twice"),
        (LEAVES + "SwitchName=top Switches=a,c", "switch c has no line"),
        (LEAVES + "SwitchName=top Switches=a,top", "below itself"),
        (TREE + BLOCKS, "either SwitchName= lines or BlockName="),
    ],
)
def test_faults(load, text, message):
    with pytest.raises(sim.ScenarioError, match=message):
        load(text, 8)
