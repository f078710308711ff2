"""The program of a step: what each pass adds, how it prints, and what its actions wait for."""

from collections import Counter

import pytest
from core_cases import HBM, HIDDEN, MOE, UP, VOCAB, close, drawn, toy
from measured_cases import stepsim
from reference import unreduced
from staged import TWO_EXPERT_RANKS, block, dispatch, run_stages, work

import sim
from sim.cost.step import cost_step
from sim.cost.tasks import TaskBuilder
from sim.engine.lower_bound import lower_bound
from sim.report.program_listing import program_line
from sim.simulation import run_program

LAYER = 4 * HIDDEN**2 + 3 * HIDDEN * 2048 + 2 * HIDDEN  # attention, the gated FFN, two norms
EXPERT = 3 * HIDDEN * 256


def names(*layers, rank=0, **keys):
    return " ".join(program_line(row).split()[0] for row in sim.program(toy(*layers, **keys), rank))


def rows_of(action, *layers, rank=0, **keys):
    return [row for row in sim.program(toy(*layers, **keys), rank) if row["action"] == action]


def moved(row):
    return [(each["pattern"], each["group"], each["bytes"]) for each in row["collectives"]]


def test_a_middle_rank_receives_before_and_sends_after_each_pass():
    assert names(layers=3, devices=3, pp=3, global_batch=2, rank=1) == (
        "1RECV_F0 1F0 1SEND_F0 1RECV_F1 1F1 1SEND_F1 1RECV_B0 1B0 1SEND_B0 1RECV_B1 1B1 1SEND_B1 OPTIMIZER"
    )


def test_stages_on_one_rank_send_nothing_to_each_other():
    assert names(layers=4, devices=2, pp=2, schedule="zb-v", rank=1) == (
        "1RECV_F0 1F0 2F0 2SEND_F0 2RECV_B0 2I0 2W0 1I0 1SEND_B0 1W0 OPTIMIZER"
    )


@pytest.mark.parametrize(
    ("zero", "overlap", "expected"),
    [
        (0, [], "0F0 0B0 0F1 0B1 REDUCE_GRAD OPTIMIZER"),
        (1, [], "0F0 0B0 0F1 0B1 REDUCE_GRAD OPTIMIZER UNSHARD"),
        (1, ["dp_grad"], "0F0 0B0 0F1 0B1 0REDUCE_GRAD WAIT_REDUCE_GRAD OPTIMIZER UNSHARD"),
        (1, ["dp_param"], "0UNSHARD 0WAIT_UNSHARD 0F0 0B0 0F1 0B1 REDUCE_GRAD OPTIMIZER"),
        (2, [], f"0F0 0B0 {'0REDUCE_GRAD ' * 4}0F1 0B1 {'0REDUCE_GRAD ' * 4}OPTIMIZER UNSHARD"),
    ],
)
def test_each_zero_stage_gathers_and_reduces_in_its_place(zero, overlap, expected):
    assert names(devices=2, global_batch=4, zero=zero, overlap=overlap) == expected


def test_zero_3_gathers_one_block_ahead_and_frees_each_after_use():
    rows = sim.program(toy(layers=1, devices=2, zero=3, overlap=["dp_param", "dp_grad"]))
    assert ", ".join(f"{row['action']} {row.get('of', '')}".strip() for row in rows) == (
        "UNSHARD embedding, UNSHARD layer 0, WAIT_UNSHARD embedding, F, "
        "RESHARD embedding, UNSHARD head, WAIT_UNSHARD layer 0, "
        "RESHARD layer 0, UNSHARD head, WAIT_UNSHARD head, RESHARD head, "
        "UNSHARD layer 0, WAIT_UNSHARD head, B, "
        "RESHARD head, UNSHARD embedding, WAIT_UNSHARD layer 0, REDUCE_GRAD head, "
        "RESHARD layer 0, WAIT_UNSHARD embedding, REDUCE_GRAD layer 0, "
        "RESHARD embedding, REDUCE_GRAD embedding, WAIT_REDUCE_GRAD, OPTIMIZER"
    )


def test_blocks_join_a_bucket_until_it_has_40m_parameters():
    # The head has 0.5M parameters and a layer 4.2M, so the bucket that fills first takes ten layers.
    rows = rows_of("REDUCE_GRAD", layers=12, devices=2, zero=0, overlap=["dp_grad"])
    assert [row["of"] for row in rows] == ["layer 2 to head", "embedding to layer 1"]
    assert moved(rows[1]) == [("all_reduce", "dp", 4 * (VOCAB * HIDDEN + 2 * LAYER))]


def test_experts_have_a_data_parallel_group_of_their_own():
    (reduce,) = rows_of("REDUCE_GRAD", MOE, layers=1, devices=4, ep=2)
    assert moved(reduce)[1] == ("reduce_scatter", "edp", 4 * 4 * EXPERT)
    (gather,) = rows_of("UNSHARD", MOE, layers=1, devices=4, ep=4)
    assert [each[:2] for each in moved(gather)] == [("all_gather", "dp")]


def test_copies_outside_data_parallelism_sum_their_gradients():
    tied = {"model.tied_embeddings": True}
    (ends,) = rows_of("SYNC_GRAD", tied, layers=3, devices=6, tp=2, pp=3, rank=2)
    assert (moved(ends), ends["peers"]) == ([("all_reduce", "pp", 4 * VOCAB * HIDDEN / 2)], [0, 2])
    assert rows_of("SYNC_GRAD", tied, layers=3, devices=3, pp=3, rank=1) == []
    # Ranks 1 and 2 both hold the two middle layers, of which ZeRO-1 leaves each half to reduce.
    (mirror,) = rows_of("SYNC_GRAD", layers=4, devices=8, pp=4, schedule="dualpipe", global_batch=16, rank=1)
    assert (moved(mirror), mirror["peers"]) == ([("all_reduce", "pp", 4 * 2 * LAYER / 2)], [1, 2])
    # Four spare experts over four ranks: each sends one gradient out and one sum back, 3/4 of its buffer.
    (spare,) = rows_of("SYNC_GRAD", MOE, layers=1, devices=4, ep=4, redundant_experts=4)
    assert moved(spare) == [("all_to_all", "ep", close(4 * 2 * EXPERT * 4 / 3))]


@pytest.mark.parametrize("seed", range(30))
def test_every_send_has_its_receive_and_every_gather_its_wait(seed):
    scenario, sent, received = toy(drawn(seed)), Counter(), Counter()
    for rank in range(scenario.layout.pp):
        rows = sim.program(scenario, rank)
        count = Counter(row["action"] for row in rows)
        assert count["F"] == count["B"] + count["W"] > 0
        assert count["OPTIMIZER"] == 1
        assert count["WAIT_UNSHARD"] == count["UNSHARD"] * scenario.overlaps("dp_param")
        assert count["RESHARD"] == count["UNSHARD"] * (scenario.layout.zero == 3)
        for row in rows:
            kind, _, way = row["action"].partition("_")
            if kind == "SEND":
                sent[way, row["stage"] + (1 if way == "F" else -1), row["micro_batch"]] += 1
            elif kind == "RECV":
                received[way, row["stage"], row["micro_batch"]] += 1
    assert sent == received


def test_the_command_prints_lines_or_json(capsys):
    lines = stepsim(capsys, "program", "mixtral-8x7b", "--rank", "1")[0].splitlines()
    rows = stepsim(capsys, "program", "mixtral-8x7b", "--rank", "1", "--json")[0]
    assert len(lines) == len(rows)
    assert lines[0].startswith("1UNSHARD ")
    assert lines[2] == "1RECV_F0"
    assert rows[2] == {"action": "RECV_F", "stage": 1, "micro_batch": 0}
    with pytest.raises(sim.ScenarioError, match="no pipeline rank 2; with pp = 2 they are 0 to 1"):
        sim.program(toy(devices=2, pp=2), 2)


def test_an_overlapped_action_lists_both_its_passes():
    rows = sim.program(toy(MOE, devices=2, ep=2, global_batch=4, overlap=["ep"]))
    assert [program_line(row).split(maxsplit=1) for row in rows[1:3]] == [
        ["0F1", "overlapped with 0B0"],
        ["0B0", "overlapped with 0F1"],
    ]


@pytest.mark.parametrize(
    ("zero", "overlap", "seconds"),
    [
        (0, [], 3 * (4 + 5) + 3 * 4 + 0),
        (0, ["dp_grad"], 3 * (4 + 5) + 4),  # only the last all-reduce has no backward left to hide behind
        (1, [], 3 * (4 + 5) + 3 * 2 + 3 * 1),
        (1, ["dp_grad", "dp_param"], 1 + 3 * (4 + 5) + 2),
        (3, [], 3 * (1 + 4) + 3 * (1 + 5 + 2)),
        (3, ["dp_grad", "dp_param"], 1 + 3 * (4 + 5) + 2),
    ],
)
def test_data_parallel_collectives_wait_and_hide_as_the_program_says(zero, overlap, seconds):
    """Each of three layers takes 1 s to gather, 2 s to reduce-scatter and 4 s to all-reduce."""
    layer = block([work(4)], [work(5, "backward")], parameters=UP)
    result = run_stages([layer] * 3, devices=2, zero=zero, overlap=overlap)
    update = 3 * UP * 30 / HBM / (2 if zero else 1)
    assert result.step_time_s == close(seconds + update)


def bound_and_step(scenario):
    program, model = unreduced(scenario)
    bound = lower_bound(TaskBuilder(program, model, cost_step(model).tables).graph)
    return bound, run_program(*unreduced(scenario)).outcome.end


@pytest.mark.parametrize("seed", range(200, 260))
def test_the_lower_bound_is_never_above_the_engine(seed):
    bound, step = bound_and_step(toy(drawn(seed)))
    assert step / 3 < bound <= step * (1 + 1e-9)


@pytest.mark.parametrize("schedule", ["1f1b", "zb-v", "dualpipe-v"])
@pytest.mark.parametrize("zero", [1, 3])
def test_with_nothing_shared_the_lower_bound_is_the_step(schedule, zero):
    keys = {"devices": 4, "pp": 2, "layers": 4, "global_batch": 8, "scale_up": {"bandwidth": "1e9 TB/s"}}
    latent = {"cluster.scale_up.latency": "20 us"}
    bound, step = bound_and_step(toy(latent, schedule=schedule, zero=zero, **keys))
    assert bound == close(step, 1e-6)


def test_the_lower_bound_times_an_overlapped_action_that_hooks_have_cut():
    """Two layers' four dispatches of 10 s keep the second stream busy for the whole pair."""
    layer = block([work(1), dispatch(10), work(1)], [work(0), dispatch(10), work(2)], True, parameters=1)
    for zero in (1, 2):
        run = run_stages([layer] * 2, TWO_EXPERT_RANKS, devices=2, global_batch=4, zero=zero).details.run
        assert lower_bound(run.graph) == close(2 * 12 + (4 * 10 + 1) + 2 * 12, 1e-6)
