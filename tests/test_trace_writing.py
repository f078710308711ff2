import numpy as np
import pytest
from trace_cases import LOADS, count_ids, random_counts, random_ids, read

from sim.formats.traces import save_trace, write_trace
from sim.spec.errors import ScenarioError
from sim.spec.trace import Trace

SUFFIXES = [".npz", ".csv", ".parquet"]


class Tensor:
    """Like torch's, it converts only when detached, on the host and not in bf16."""

    def __init__(self, values, dtype="torch.bfloat16", pending=frozenset({"detach", "cpu"})):
        self.values, self.dtype, self.pending, self.shape = values, dtype, pending, values.shape

    def detach(self):
        return Tensor(self.values, self.dtype, self.pending - {"detach"})

    def cpu(self):
        return Tensor(self.values, self.dtype, self.pending - {"cpu"})

    def float(self):
        return Tensor(self.values, "torch.float32", self.pending)

    def numpy(self):
        assert not self.pending and self.dtype != "torch.bfloat16"
        return self.values


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("seed", range(4))
def test_a_written_trace_reads_back(tmp_path, suffix, seed):
    counts = (random_counts(seed)[:, :, :2] / [1, 7][seed % 2]).astype(np.float32)
    counts = np.concatenate([counts, np.zeros_like(counts)], axis=3)  # idle senders
    steps = tuple(range(5, 5 + len(counts)))
    write_trace(tmp_path / f"t{suffix}", Trace(counts, steps, (1, 3)))
    trace = read(tmp_path / f"t{suffix}")
    assert (trace.steps, trace.layers) == (steps, (1, 3))
    np.testing.assert_array_equal(trace.counts, counts)


def test_an_archive_keeps_ids_and_notes(tmp_path):
    ids = random_ids(0, (1, 2, 3, 2, 9)).astype(np.uint8)
    write_trace(
        tmp_path / "t.npz", Trace(count_ids(ids).astype(np.float32), (0,), (1, 2, 3), ids, ("Synthetic.",))
    )
    trace = read(tmp_path / "t.npz")
    assert trace.notes == ("Synthetic.",)
    np.testing.assert_array_equal(trace.token_experts, ids)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_logits_become_their_top_experts(tmp_path, suffix):
    ids, logits = random_ids(0, (3, 10)), np.zeros((3, 10, 4))
    np.put_along_axis(logits, ids, [2.0, 1.0], axis=-1)
    save_trace(tmp_path / f"t{suffix}", router_logits=(None, *map(Tensor, logits)), top_k=2, layers=[1, 2, 3])
    np.testing.assert_array_equal(read(tmp_path / f"t{suffix}").counts[0, 0, :, 0], count_ids(ids))


@pytest.mark.parametrize(
    "form",
    [
        lambda ids: ids,
        lambda ids: ids.tolist(),
        lambda ids: [ids[:3], ids[3:]],
        lambda ids: [Tensor(layer, "torch.int64") for layer in ids.swapaxes(0, 1)],
    ],
)
def test_routed_experts_are_saved_as_they_come(tmp_path, form):
    ids = random_ids(0, (10, 3))
    save_trace(tmp_path / "t.npz", expert_ids=form(ids))
    np.testing.assert_array_equal(read(tmp_path / "t.npz").token_experts[0, 0, :, 0], ids.swapaxes(0, 1))


def test_counts_are_saved_along_named_axes(tmp_path):
    save_trace(tmp_path / "t.npz", counts=np.transpose(LOADS), axes=["expert", "layer"], steps=[7])
    trace = read(tmp_path / "t.npz")
    assert trace.steps == (7,) and trace.counts[0, 0, :, 0].tolist() == LOADS


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("t.txt", {"counts": LOADS}, ".npz, .csv or .parquet"),
        ("t.npz", {}, "exactly one"),
        ("t.npz", {"router_logits": [np.ones((5, 4))]}, "needs top_k"),
        ("t.npz", {"router_logits": [np.full((5, 4), np.nan)], "top_k": 2}, "NaN"),
        ("t.npz", {"counts": [[1, 2], [3]]}, "one shape"),
        ("t.npz", {"expert_ids": [np.ones((5, 3, 2)), np.ones((5, 4, 2))]}, "equal layers and k"),
        ("t.npz", {"expert_ids": np.array([[[-1, 2]]])}, "all -1 for padding"),
        ("t.npz", {"counts": [[1, -2]]}, "not negative"),
        ("t.npz", {"counts": np.ones((2, 2, 3, 4))}, "name the axes"),
        ("t.npz", {"counts": LOADS, "layers": [1, 2]}, "layers must be 3 rising"),
        ("t.npz", {"expert_ids": np.full((5, 3, 2), 70_000)}, "expert ids run from 0"),
    ],
)
def test_nothing_is_written_from_bad_input(tmp_path, name, given, message):
    with pytest.raises(ScenarioError, match=message):
        save_trace(tmp_path / name, **given)
    assert not list(tmp_path.iterdir())
