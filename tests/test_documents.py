"""Packed documents: attention costs what each pack's documents cost, and ranks wait for each other."""

import numpy as np
import pytest
from core_cases import HIDDEN, PEAK, close, simulated, toy
from hybrid_cases import made_of

import sim
from sim.model.masks import Mask, keys_by_rank, mean_keys
from sim.spec.packs import Packs

LONG = 65536


@pytest.fixture
def lengths(tmp_path):
    def write(text):
        (path := tmp_path / "lengths.txt").write_text(text, encoding="utf-8")
        return path

    return write


def attention_flops(result):
    return sum(
        row["total_flops"] for row in result.details.ledger.rows() if row["operator"] == "attention.core"
    )


@pytest.mark.parametrize(
    ("length", "squares"), [(4096, 16 * 4096**2), (40000, 40000**2 + 25536**2), ("128k", LONG**2)]
)
def test_attention_costs_the_squares_of_its_documents(length, squares):
    whole, packed = (simulated(layers=1, seq_len=LONG, documents=each) for each in (None, length))
    spared = 3 * 2 * HIDDEN * (LONG**2 - squares)
    assert attention_flops(packed) == close(3 * 2 * HIDDEN * squares)
    assert whole.flops["model"] - packed.flops["model"] == close(spared)
    assert packed.step_time_s == close(whole.step_time_s - spared / PEAK, 1e-7)


def test_a_window_and_an_indexer_end_at_their_document():
    scenario = toy(documents=256)
    assert mean_keys(scenario, Mask(64)) == close(64 - 64 * 63 / 2 / 256)
    assert mean_keys(scenario, Mask(1000)) == mean_keys(scenario, Mask()) == 128
    assert simulated(made_of("mamba"), documents=256).step_time_s == simulated(made_of("mamba")).step_time_s


def test_cp_shards_of_a_pack_differ_and_wait_for_each_other():
    """Documents of 3/4 and 1/4: in 32nds of the square, rank 0 has 1 + 1 and rank 1 has 3 + 5."""
    keys = {"layers": 1, "seq_len": LONG, "devices": 2, "cp": 2, "documents": 3 * LONG // 4}
    result = simulated(cp_mode="allgather", **keys)
    assert result.breakdown_s["imbalance"] == close(3 * 4 * HIDDEN * (8 - 5) / 32 * LONG**2 / PEAK, 1e-6)
    assert simulated(cp_mode="alltoall", **keys).breakdown_s["imbalance"] == 0


@pytest.mark.parametrize("cp_mode", ["ring", "allgather", "alltoall"])
@pytest.mark.parametrize("software", ["ideal", "megatron-core"])
def test_one_document_a_pack_is_the_step_without_documents(cp_mode, software):
    keys = {"seq_len": LONG, "devices": 8, "cp": 4, "tp": 2, "cp_mode": cp_mode, "recompute": "selective"}
    plain, packed = (simulated({"software": software}, documents=each, **keys) for each in (None, LONG))
    assert packed.breakdown_s == close(plain.breakdown_s, 1e-3)
    assert packed.timeline.end_s.sum() == close(plain.timeline.end_s.sum(), 1e-3)


def test_the_dp_rank_with_the_costliest_packs_sets_the_step(lengths):
    scenario = toy(
        layers=1, seq_len=LONG, devices=8, global_batch=16, documents=lengths("500\n" * 99 + "60000\n")
    )
    keys = keys_by_rank(scenario, Mask()).sum(axis=0)
    result, even = sim.simulate(scenario), sim.simulate(sim.load(scenario, {"training.documents": 4096}))
    each_key = 3 * 4 * HIDDEN * LONG / PEAK
    assert result.step_time_s - even.step_time_s == close((keys.max() - 2 * 2048) * each_key, 1e-3)
    assert result.breakdown_s["compute"] - even.breakdown_s["compute"] == close(
        (keys.mean() - 2 * 2048) * each_key, 1e-3
    )


@pytest.mark.parametrize("seed", range(5))
def test_even_a_few_packs_have_the_mix_of_the_lengths(seed):
    """Documents far shorter than a sequence cost as if it had sum(L^2) / sum(L) tokens."""
    given = np.array([100] * 90 + [1000] * 9 + [4000])
    packs = Packs(given, 2**20, 8, seed)
    assert 2 * packs.pairs(Mask().pairs).mean() / 2**20 == close((given**2).sum() / given.sum(), 0.02)
    assert packs.pairs(lambda tokens: tokens, 4).tolist() == [[2**18] * 4] * 8


def test_the_seed_and_the_files_contents_decide_the_packs(lengths):
    path = lengths("30\n700\n")
    first, same, other = (
        simulated({"seed": seed}, devices=4, documents=path).step_time_s for seed in (0, 0, 1)
    )
    assert first == same != other


@pytest.mark.parametrize(
    "text",
    [
        "30\n1500\n700",
        "\ufeff30\r\n1500\r\n\r\n700\r\n\r\n",
        "Lengths of 3 documents, 2026\n\nTokens\n30\n1,500\n700\n",
        "2026 web corpus\n# tokens\n 30 \n1.5k  # a long one\n0\n700.0\n",
        'length;\n"30";\n"1500";\n"700";\n',
        "[\n30,\n1500,\n700\n]\n",
    ],
)
def test_lengths_read_as_people_save_them(lengths, text):
    assert toy(documents=lengths(text)).inputs.packs.lengths.tolist() == [30, 1500, 700]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("30\n-5\n", "line 2: '-5' is not"),
        ("id,length\n1,300\n2,500\n", "line 2: several columns"),
        ("0,300\n1,500\n2,50\n", "line 1: '0,300' is not"),
        ("30 5\n40 6\n70\n", "line 1: '30 5' is not"),
        ("30\n1.500\n", "line 2: '1.500' is not"),
        ("30\nlong\n", "line 2: 'long' is not"),
        ("length\nNaN\n30\n", "line 2: 'NaN' is not"),
        ("length\n", "no document lengths"),
        ("0\n0\n", "all documents are empty"),
    ],
)
def test_a_line_that_is_no_length_is_named(lengths, text, message):
    with pytest.raises(sim.ScenarioError, match=message):
        toy(documents=lengths(text))


def test_a_file_is_found_beside_its_scenario_and_too_many_documents_are_refused(lengths, tmp_path):
    lengths("1\n2\n")
    (tmp_path / "job.yaml").write_text("base: llama-3-8b\ntraining: {documents: lengths.txt}")
    assert sim.load(tmp_path / "job.yaml").inputs.packs.differ
    with pytest.raises(sim.ScenarioError, match="documents a step are past the limit"):
        sim.load(tmp_path / "job.yaml", {"training.global_batch": 2**14})
    with pytest.raises(sim.ScenarioError, match="at least one token"):
        toy(documents=0)
