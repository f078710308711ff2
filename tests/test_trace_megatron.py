import json

import numpy as np
import pytest
from trace_cases import count_ids, random_ids, read

from sim.spec.errors import ScenarioError

ALL_MOE = {"model.moe.dense_layers": 0}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def router_record(step, layer, ids, block="decoder"):
    head = {"step": step, "stage": "pre_dispatch", "block": block, "layer": layer}
    return head | {"num_tokens": len(ids), "topk": 2, "top_indices": ids.tolist(), "hs_shape": [len(ids), 64]}


def write_router_trace(folder, ids, layers=(1, 2, 3), first_rank=0):
    """`ids` is [step, micro-batch, layer, rank, token, k]."""
    for rank in range(ids.shape[3]):
        records = [
            router_record(10 + step, layers[layer], ids[step, batch, layer, rank])
            for step, batch, layer in np.ndindex(ids.shape[:3])
        ]
        write_lines(folder / f"router_trace_rank{first_rank + rank}.jsonl", records)


def write_expert_log(folder, counts):
    """`counts` is [step, micro-batch, layer, rank, local expert]."""
    folder.mkdir()
    for rank in range(counts.shape[3]):
        records = [
            {
                "iter": 10 + step,
                "block": "decoder",
                "layer": 1 + layer,
                "tpe": counts[step, :, layer, rank].tolist(),
            }
            for step, layer in np.ndindex(len(counts), 3)
        ]
        write_lines(folder / f"rank{rank}.jsonl", records)


@pytest.mark.parametrize("seed", range(4))
def test_a_router_trace_keeps_every_axis(tmp_path, seed):
    ids = random_ids(seed, (2, 1 + seed, 3, [1, 2, 4, 12][seed], 5))
    write_router_trace(tmp_path, ids)
    trace = read(tmp_path)
    assert (trace.steps, trace.layers, trace.notes) == ((10, 11), (1, 2, 3), ())
    np.testing.assert_array_equal(trace.token_experts, ids)
    np.testing.assert_array_equal(trace.counts, count_ids(ids))
    np.testing.assert_array_equal(read(tmp_path, trace_select={"step": 11}).token_experts, ids[1:])


def test_records_of_unequal_length_are_sampled_and_mtp_is_left_out(tmp_path):
    ids, path = random_ids(0, (8,)), tmp_path / "router_trace_rank0.jsonl"
    write_lines(
        path, [router_record(0, 1, ids), router_record(0, 1, ids[:4]), router_record(0, 1, ids, "mtp")]
    )
    trace = read(path)
    np.testing.assert_array_equal(trace.token_experts[0, :, 0, 0], [ids[::2], ids[:4]])
    assert trace.counts.sum(axis=-1).ravel().tolist() == [16, 8]
    assert "sample of 4" in trace.notes[0] and "MTP" in trace.notes[1]


@pytest.mark.parametrize(("second_stage", "select"), [((0, 1), {"pp": 2}), ((2, 3), None)])
def test_pipeline_stages_are_joined(tmp_path, second_stage, select):
    ids = random_ids(0, (1, 2, 4, 2, 5))
    write_router_trace(tmp_path, ids[:, :, :2], (0, 1))
    write_router_trace(tmp_path, ids[:, :, 2:], second_stage, first_rank=2)
    trace = read(tmp_path, ALL_MOE, trace_select=select)
    assert trace.layers == (0, 1, 2, 3)
    np.testing.assert_array_equal(trace.token_experts, ids)


def test_ranks_that_may_be_several_stages_are_noted(tmp_path):
    write_router_trace(tmp_path, random_ids(0, (1, 1, 2, 4, 5)), (0, 1))
    assert "{pp: N}" in read(tmp_path, ALL_MOE).notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], ", line 6: the JSON is cut off"),
        (
            lambda text: "".join(text.splitlines(True)[:-1]),
            ", line 5: .* 1 of 2 micro-batches for step 10, layer 3",
        ),
        (lambda text: "", ": it is empty"),
        (lambda text: "\0\1\2\n" + text, ", line 1: not valid JSON"),
        (lambda text: text.replace("[[0, 1]", "[[0, 4]"), ", line 1: expert id 4, but the model has 4"),
        (lambda text: text.replace("[[0, 1]", "[[0, -3]"), ", line 1: expert id -3 is negative"),
        (lambda text: text.replace("[[0, 1]", "[[0, 1.5]"), ", line 1: .* whole expert ids"),
        (lambda text: text.replace("[[0, 1]", "[[0, 1, 2]"), ", line 1: a token has 3 experts"),
        (lambda text: text.replace("[[0, 1], ", "["), ", line 1: num_tokens is 2, but .* 1 rows"),
        (lambda text: text.replace('"layer": 2', '"layer": "b"'), ", line 2: 'layer' is 'b'"),
    ],
)
def test_a_damaged_rank_file_is_named(tmp_path, change, message):
    write_router_trace(tmp_path, np.broadcast_to([[0, 1], [2, 3]], (1, 2, 3, 2, 2, 2)))
    path = tmp_path / "router_trace_rank1.jsonl"
    path.write_text(change(path.read_text()))
    with pytest.raises(ScenarioError, match=f"rank1.jsonl{message}"):
        read(tmp_path)


@pytest.mark.parametrize("rank", [0, 2, 3])
def test_a_missing_rank_file_is_named(tmp_path, rank):
    write_router_trace(tmp_path, random_ids(0, (1, 1, 3, 4, 5)))
    write_expert_log(tmp_path / "log", np.ones((1, 1, 3, 4, 1), int))
    for folder, name in (tmp_path, f"router_trace_rank{rank}.jsonl"), (tmp_path / "log", f"rank{rank}.jsonl"):
        (folder / name).unlink()
        with pytest.raises(ScenarioError, match=f"{name}:? missing"):
            read(folder)


def test_an_odd_number_of_ranks_can_be_confirmed(tmp_path):
    write_router_trace(tmp_path, random_ids(0, (1, 1, 3, 3, 5)))
    assert read(tmp_path, trace_select={"ranks": 3}).counts.shape[3] == 3


def test_local_experts_are_joined_and_replicas_become_micro_batches(tmp_path):
    counts = count_ids(random_ids(0, (2, 3, 2, 3, 20)))  # [step, micro-batch, replica, layer, expert]
    write_expert_log(tmp_path / "tokens_per_expert", counts.swapaxes(2, 3).reshape(2, 3, 3, 4, 2))
    trace = read(tmp_path)
    assert (trace.steps, trace.layers) == ((10, 11), (1, 2, 3))
    np.testing.assert_array_equal(trace.counts, counts.reshape(2, 6, 3, 1, 4))


@pytest.mark.parametrize(("count", "message"), [(-1, "has -1 tokens"), (9, "has 9 of 12 tokens")])
def test_a_bad_count_is_traced_to_its_rank_and_line(tmp_path, count, message):
    counts = np.ones((2, 2, 3, 4, 2), int)
    counts[1, 1, 1, 3, 0] = count
    write_expert_log(tmp_path / "log", counts)
    with pytest.raises(ScenarioError, match=f"rank3.jsonl, line 5: step 11, .* layer 2: expert 2 {message}"):
        read(tmp_path / "log")
