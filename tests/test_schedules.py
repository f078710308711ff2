"""Schedules as data: golden orders, the checks before a run, and a user's own order."""

import pytest
from core_cases import close, simulated, toy
from staged import chunk, run_stages

import sim
from sim.engine.run import run
from sim.engine.tasks import Task, TaskGraph
from sim.pipeline.actions import parse
from sim.pipeline.schedules import SCHEDULES, ScheduleConfig
from sim.pipeline.validation import validate_schedule


def generate(schedule, config):
    return [list(SCHEDULES[schedule].actions(config, rank)) for rank in range(config.ranks)]


def written(schedule, *config):
    return [" ".join(map(str, actions)) for actions in generate(schedule, ScheduleConfig(*config))]


def checked(*rows, stages=2, batches=1):
    validate_schedule([[parse(cell) for cell in row.split()] for row in rows], 2, stages, batches)


def test_golden_dualpipe_v():
    """By hand from the eight phases of DeepSeek's dualpipev.py, for 2 ranks and 5 micro-batches."""
    assert written("dualpipe-v", 2, 5) == [
        "0F0 0F1 0F2 3F0 3I0 3W0 3F1 0F3&3B1 3F2&0B0 0F4&3B2 3F3&0B1 3B3 3F4&0B2 3B4 0I3 0W3 0I4 0W4",
        "1F0 2F0 1F1 2F1 1F2 2B0 2F2&1B0 1F3&2B1 2F3&1B1 1F4&2B2 2F4&1B2 2B3 1B3 2I4 1I4 2W4 1W4",
    ]


def test_golden_zb_v():
    """By hand from the phases of PyTorch's ScheduleZBVZeroBubble, for 2 ranks and 4 micro-batches.

    In the cool-down we take the newest weight gradient first, which changes neither time nor memory.
    """
    assert written("zb-v", 2, 4) == [
        "0F0 0F1 0F2 3F0 3I0 3W0 3F1 3I1 3W1 0F3 0I0 0W0 3F2 3I2 3W2 0I1 0W1 3F3 3I3 3W3 0I2 0W2 0I3 0W3",
        "1F0 2F0 1F1 2F1 2I0 2W0 1F2 1I0 1W0 2F2 2I1 2W1 1F3 1I1 1W1 2F3 2I2 2W2 1I2 2I3 1I3 1W3 1W2 2W3",
    ]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_every_order_that_the_rules_allow_is_complete_and_runs(schedule):
    allowed = 0
    for pp in range(1, 7):
        for batches in range(1, 15):
            vpp = 3 if SCHEDULES[schedule].chunks is None and pp > 1 else 1
            try:
                scenario = toy(layers=24, devices=pp, pp=pp, vpp=vpp, global_batch=batches, schedule=schedule)
            except sim.ScenarioError:
                continue
            allowed += 1
            for paired in (False, True):
                order = generate(
                    schedule, config := ScheduleConfig(pp, batches, vpp, paired, scenario.microbatch_group)
                )
                validate_schedule(order, pp, scenario.layout.stages, batches)
                for rank, actions in enumerate(order):
                    stages = {each.stage for action in actions for each in action.passes}
                    assert tuple(sorted(stages)) == SCHEDULES[schedule].stages(config, rank)
    assert allowed >= 10


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["0F0 0B0"], "1 rows for pp = 2"),
        (["0F0 0B0", ""], "rank 1 has nothing to do"),
        (["0F0", "1F0 1B0"], "stage 0, micro-batch 0 needs F then B.*it has F$"),
        (["0F0 0I0", "1F0 1B0"], "it has F, I$"),
        (["0F0 0F0 0B0", "1F0 1B0"], "it has F, F, B$"),
        (["0F0 0B0 0F1", "1F0 1B0"], "0F1 is outside"),
        (["0F0", "1F0 1B0 0B0"], "0B0 is on rank 1"),
        (["0F0&0B0", "1F0 1B0"], "deadlocks: rank 0 at 0F0&0B0 waits for"),
        (["0F0 0B0", "1F0&1B0"], "deadlocks: rank 1 at 1F0&1B0 waits for rank 1 at 1F0&1B0$"),
    ],
)
def test_a_faulty_order_is_refused_with_its_fault(rows, message):
    with pytest.raises(sim.ScenarioError, match=message):
        checked(*rows)


def test_interleaving_is_refused_where_it_would_deadlock():
    keys = {"layers": 12, "devices": 4, "pp": 4, "vpp": 3}
    with pytest.raises(sim.ScenarioError, match="at least pp = 4 micro-batches, not 3"):
        toy(**keys, global_batch=3)
    with pytest.raises(sim.ScenarioError, match="5 micro-batches in groups of 4 leave a group of fewer"):
        toy(**keys, global_batch=5, microbatch_group=4)


@pytest.mark.parametrize(("batches", "group"), [(8, 4), (5, 5), (10, 5), (11, 6), (9, 5)])
def test_interleaving_takes_the_smallest_group_that_leaves_none_or_pp_over(batches, group):
    scenario = toy(layers=8, devices=4, pp=4, vpp=2, global_batch=batches)
    forwards = [row["stage"] for row in sim.program(scenario) if row["action"] == "F"]
    assert forwards[: group + 1] == [0] * group + [4]


def test_a_remainder_of_micro_batches_leaves_the_bubble_of_interleaving():
    result = run_stages([chunk(1, 2)], devices=4, pp=4, vpp=2, global_batch=10)
    assert result.step_time_s == close((2 * 10 + 4 - 1) * (1 + 2))


def test_pairs_deadlock_without_one_more_warm_up_forward():
    with pytest.raises(sim.ScenarioError, match="deadlocks"):
        checked("0F0 0F1&0B0 0B1", "1F0&1B0 1F1&1B1", batches=2)


def test_a_users_order_runs_as_written(tmp_path):
    path = tmp_path / "order.csv"
    path.write_text("0F0,0B0,0F1,0B1\n1F0,1B0,1F1,1B1\n")
    result = run_stages([chunk(1, 2)], devices=2, pp=2, global_batch=2, schedule_file=path)
    assert result.step_time_s == close(2 * (1 + 1 + 2 + 2))  # one micro-batch at a time


@pytest.mark.parametrize(("schedule", "vpp"), [("1f1b", 1), ("zb-v", 2), ("dualpipe-v", 2), ("dualpipe", 1)])
def test_a_shipped_order_in_a_file_gives_the_same_result(tmp_path, schedule, vpp):
    path = tmp_path / "order.csv"
    path.write_text("\n".join(written(schedule, 2, 4)).replace(" ", ","))
    keys = {"layers": 4, "devices": 4, "pp": 2, "vpp": vpp, "global_batch": 8}
    tied = {"model.tied_embeddings": True}
    own, shipped = simulated(tied, schedule_file=path, **keys), simulated(tied, schedule=schedule, **keys)
    assert (own.step_time_s, own.memory) == (shipped.step_time_s, shipped.memory)


def test_a_deadlock_is_told_as_a_circle_of_waits():
    circle = "rank 0 at 0B0 waits for rank 1 at 1B0 waits for rank 1 at 1F1 waits for rank 0 at 0F1 waits for"
    with pytest.raises(sim.ScenarioError, match=f"deadlocks: {circle} rank 0 at 0B0$"):
        checked("0F0 0B0 0F1 0B1", "1F0 1F1 1B0 1B1", batches=2)


def test_the_engine_gives_no_time_for_tasks_that_wait_for_each_other():
    start, first, second = Task("start", []), Task("send", []), Task("receive", [])
    first.after, second.after = [start, second], [first]
    with pytest.raises(RuntimeError, match="deadlock: send never ends"):
        run(TaskGraph([], [start, first, second]))
