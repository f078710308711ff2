"""Tables, arrays and JSON. The model has 4 layers, the first dense, and routes to 2 of 4 experts."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from trace_cases import COUNT_AXES, LOADS, count_ids, random_counts, random_ids, read, scenario

from sim.formats.traces import token_ids, trace_identity
from sim.spec.errors import ScenarioError

HEAD = "layer,expert,tokens\n"
ROWS = "1,0,4\n1,1,3\n1,2,1\n3,1,2\n3,2,2\n3,3,2\n"
TABLE = [[4, 3, 1, 0], [0, 2, 2, 2]]
DOMAINS = "domain," + HEAD + "c4,1,0,1\nc4,1,1,1\nbook,1,2,5\nbook,1,3,5\n"


@pytest.fixture
def read_text(tmp_path):
    def read_it(content, name="t.csv", **routing):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / name, **routing)

    return read_it


@pytest.fixture
def read_array(tmp_path):
    def read_it(array, **routing):
        np.save(tmp_path / "t.npy", array)
        return read(tmp_path / "t.npy", **routing)

    return read_it


@pytest.mark.parametrize(
    "content",
    [
        HEAD + ROWS,
        HEAD + "0,0,0\n" + "".join(reversed(ROWS.splitlines(keepends=True))),
        "\ufeffLoads by layer\r\n\r\nLayer;Expert ID;Count\r\n"
        + ROWS.replace(",", ";").replace("\n", ",0\r\n"),
        "," + HEAD + "".join(f"{index},{row}\n" for index, row in enumerate(ROWS.split())),
        "run," + HEAD + "".join(f"a,{row}\n" for row in ROWS.split()),
        "layer,0,1,2,3\n1,4,3,1,0\n3,0,2,2,2\n",
        "Layer\tExpert 4\tExpert 1\tExpert 2\tExpert 3\n1\t0\t4\t3\t1\n3\t2\t0\t2\t2\n",
        ",0,1,2,3\n1,4,3,1,0\n3,0,2,2,2\n",
        "e0,e1,e2,e3\n0,0,0,0\n4,3,1,0\n0,0,0,0\n0,2,2,2\n",
    ],
)
def test_long_and_wide_tables_agree(read_text, content):
    trace = read_text(content)
    assert (trace.steps, trace.layers, trace.notes) == ((0,), (1, 3), ())
    assert trace.counts[0, 0, :, 0].tolist() == TABLE


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAD + "1,0,1\n1,4,1\n", "line 3: expert 4 .* the model has 4 experts"),
        ("layer,0,1,2\n1,1,1,1\n", "header has 3 experts .* the model has 4"),
        (HEAD + "1,0,1\n\n1,1,-2\n", "line 4: layer 1: expert 1 has -2 tokens"),
        ("layer,0,1,2,3\n1,1,1,1,1\n2,1,1,-1,1\n", "line 3: layer 2: expert 2 has -1"),
        (HEAD + "1,0,1e99\n", "line 2: .* finite"),
        (HEAD + "1,0,many\n", "line 2: tokens is 'many'"),
        (HEAD + "1,0,NaN\n", "line 2: tokens is 'NaN'"),
        (HEAD + "1.5,0,1\n", "line 2: layer is 1.5"),
        (HEAD + "1,0,1\n1,2,3\n", r"line 3: layer 1: expert 2 has 3 of 4 tokens \(75.0%\).* 1/2"),
        (HEAD + ROWS + "1,1,3\n", "line 8: layer 1, expert 1 is repeated from line 3"),
        (HEAD + ROWS + "3,0", "line 8: tokens is empty"),
        (HEAD + ROWS + "0,0,1\n", "line 8: layer 0: .* dense in the model"),
        (HEAD + ROWS + "9,0,1\n", "line 8: layer 9: the model has only 4 layers"),
        (HEAD + "1,0,0\n", "no MoE layer .* has any tokens"),
        ("step," + HEAD + "1,1,0,1\n1,2,0,1\n5,1,0,1\n", "step 5, layer 2: no tokens"),
        (DOMAINS, "'domain' has several values: c4, book"),
        ("5,5,5,5\n5,5,5,6\n", "named '5'|expected a header"),
        ("layer,tokens\n1,5\n", "expected a header"),
        ("", "empty"),
        (bytes(range(256)), "not UTF-8"),
        (
            "step,micro_batch,source," + HEAD + "".join(f"{n},{n},{n},1,0,1\n" for n in range(400)),
            "step 400 x micro_batch 400 .* past the limit",
        ),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_tables_are_named(read_text, content, message):
    with pytest.raises(ScenarioError, match=f"t.csv.*({message})"):
        read_text(content)


def test_rows_are_selected(read_text):
    assert read_text(DOMAINS, trace_select={"Domain": "Book"}).counts.ravel().tolist() == [0, 0, 5, 5]
    with pytest.raises(ScenarioError, match="no row has domain 'code'; choose from c4, book"):
        read_text(DOMAINS, trace_select={"domain": "code"})


@pytest.mark.parametrize("setting", [{"trace_select": {"domain": "c4"}}, {"trace_axes": ["layer", "expert"]}])
def test_a_setting_without_effect_is_refused(read_text, setting):
    with pytest.raises(ScenarioError, match=next(iter(setting))):
        read_text(HEAD + ROWS, **setting)


def test_what_is_left_out_or_repeated_is_noted(read_text):
    rows = ["1,0,1,0,1", "1,0,1,1,1", "1,1,1,0,2", "1,1,1,1,2", "2,0,1,0,3", "2,0,1,1,3", "2,0,4,0,9"]
    trace = read_text("step,micro_batch," + HEAD + "\n".join(rows))
    assert trace.counts[:, :, 0, 0, 0].tolist() == [[1, 2], [3, 3]]
    assert [word in note for word, note in zip(["MTP", "repeat", "first 2"], trace.notes, strict=True)] == [
        True
    ] * 3


def test_parquet_is_read_like_csv(tmp_path):
    path, frame = tmp_path / "t.parquet", pd.DataFrame(TABLE, pd.Index([1, 3], name="Layer"), list("0123"))
    pd.concat([frame.assign(domain="a"), (frame * -1).assign(domain="b")]).to_parquet(path)
    assert read(path, trace_select={"domain": "a"}).counts[0, 0, :, 0].tolist() == TABLE
    with pytest.raises(ScenarioError, match="row 3: layer 1: expert 0 has -4"):
        read(path, trace_select={"domain": "b"})


@pytest.mark.parametrize("rows", [LOADS, [[0] * 4, *LOADS]])
def test_an_array_has_all_layers_or_the_moe_layers(read_array, read_text, rows):
    for trace in read_array(rows), read_text(json.dumps({"logical_count": rows}), "t.json"):
        assert trace.layers == (1, 2, 3)
        assert trace.counts[0, 0, :, 0].tolist() == LOADS


@pytest.mark.parametrize("seed", range(8))
def test_named_axes_may_come_in_any_order(read_array, seed):
    counts, order = random_counts(seed), np.random.default_rng(seed).permutation(6)
    stored, axes = np.stack([counts * 2, counts]), np.array(["run", *COUNT_AXES])
    trace = read_array(stored.transpose(order), trace_axes=axes[order].tolist(), trace_select={"run": 1})
    np.testing.assert_array_equal(trace.counts, counts)


def test_an_archive_numbers_its_steps_and_offers_its_arrays(tmp_path):
    path, counts = tmp_path / "t.npz", np.array([LOADS, LOADS]) * [[[1]], [[2]]]
    np.savez(path, before=counts, after=counts * 10, iteration=[100, 200])
    with pytest.raises(ScenarioError, match="holds the arrays before, after"):
        read(path)
    assert read(path, trace_select={"array": "after"}).steps == (100, 200)
    trace = read(path, trace_select={"array": "after", "step": 200})
    assert trace.steps == (200,) and trace.counts[0, 0, 0, 0, 0] == 20 * LOADS[0][0]


def test_ids_leave_out_padding_and_dense_layers(read_array):
    ids = random_ids(0, (10, 3))
    served = np.concatenate([np.zeros((10, 1, 2), int), ids], axis=1)
    trace = read_array(np.concatenate([np.full((2, 4, 2), -1), served]))
    np.testing.assert_array_equal(trace.token_experts[0, 0, :, 0], ids.swapaxes(0, 1))
    np.testing.assert_array_equal(trace.counts[0, 0, :, 0], count_ids(ids.swapaxes(0, 1)))


def test_too_many_ids_are_sampled_and_counts_stay_exact(read_array, monkeypatch):
    monkeypatch.setattr(token_ids, "KEPT_BYTES", 3 * 10 * 2)  # 10 tokens for each of 3 layers
    ids = random_ids(1, (3, 40))
    trace = read_array(ids)
    np.testing.assert_array_equal(trace.token_experts[0, 0, :, 0], ids[:, ::4])
    np.testing.assert_array_equal(trace.counts[0, 0, :, 0], count_ids(ids))
    assert "sample of 10 from up to 40" in trace.notes[-1]


@pytest.mark.parametrize(
    ("array", "axes", "message"),
    [
        (np.ones((3, 8)), None, "length 8, but the model has 4 experts"),
        (np.ones((2, 4)), None, "layer 0: .* dense"),
        (np.eye(7, 4, -6), None, "layer 6: the model has only 4 layers"),
        (np.full((3, 4), np.nan), None, "expert 0 has nan"),
        (np.ones((2, 2, 3, 4)), None, "trace_axes"),
        (np.ones((3, 4)), ["step", "layer", "expert"], "needs 2 different axes"),
        (np.ones((3, 4)), ["layer", "step"], "must include expert"),
        (np.ones((2, 3, 4)), ["run", "layer", "expert"], "'run' has the values 0, 1"),
        (np.full((9, 3, 2), 7), None, "expert id 7"),
        (np.full((9, 3, 2), 0.5), None, "whole numbers"),
        (np.ones((9, 3, 3), int), ["token", "layer", "k"], "a token has 3 experts"),
        (np.ones((0, 4)), None, "expected counts"),
        (np.array([{}]), None, "plain numbers"),
    ],
)
def test_bad_arrays_are_named(read_array, array, axes, message):
    with pytest.raises(ScenarioError, match=f"t.npy: .*{message}"):
        read_array(array, trace_axes=axes)


def test_unused_steps_of_sglangs_buffer_are_left_out(read_text):
    trace = read_text(json.dumps({"logical_count": [LOADS, [[0] * 4] * 3, LOADS]}), "t.json")
    assert trace.steps == (0, 2) and "1 of the trace's 3 steps" in trace.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", '{"logical_count":\n[[1, 2', "line 2: the JSON is cut off"),
        ("t.json", '{"logical_count": [[1, 1, 1, 1], [1, "x", 1, 1]]}', r'logical_count\[1\]\[1\] is "x"'),
        ("t.json", '{"logical_count": [[1, 1, 1, 1], [1]]}', r"logical_count\[1\] has 1 entries"),
        ("t.json", '{"physical_to_logical_map": []}', "no 'logical_count'"),
        ("t.json", "", "empty"),
        ("t.npy", "", "not a NumPy file"),
        ("t.npz", b"PK\x03\x04 cut", "not a NumPy file"),
        ("t.npy", pickle.dumps([1]), "not a NumPy file"),
        ("t.parquet", "PAR1", "not a Parquet file"),
        ("a b.pt", "", r"pickle.*\npython -c .*weights_only=True.*save_trace.* '.*a b.pt'"),
    ],
)
def test_other_bad_files_are_named(read_text, name, content, message):
    with pytest.raises(ScenarioError, match=f"{name}.*{message}"):
        read_text(content, name)


def test_identity_follows_the_model_and_not_the_layout(tmp_path):
    (path := tmp_path / "t.csv").write_text(HEAD + ROWS)
    first = trace_identity(scenario(path))
    assert {first} == {trace_identity(scenario(path, {"layout.ep": 2}, trace_steps=[0]))}
    assert first != trace_identity(scenario(path, {"model.moe.top_k": 1}))
    assert first != trace_identity(scenario(path, trace_select={"layer": 1}))
