"""Makespans of pipeline schedules, out of the engine, against closed forms and published cases.

F, B and W are a chunk's forward, whole backward and weight gradient; X is an overlapped pair.
The forms are from the GPipe, Zero Bubble (arXiv 2401.10241) and DeepSeek-V3 (arXiv 2412.19437) papers.
"""

import random

import pytest
from core_cases import close
from staged import TWO_EXPERT_RANKS, block, chunk, dispatch, live_chunks, overlapping_chunk, run_stages, work


def pipeline(schedule, p, m, f, b, w=0, v=1, **keys):
    return run_stages([chunk(f, b, w)], devices=p, pp=p, vpp=v, global_batch=m, schedule=schedule, **keys)


def paired(schedule, p, m, f, b, w, x, v=1):
    return run_stages(
        [overlapping_chunk(f, b, w, x)], TWO_EXPERT_RANKS,
        devices=2 * p, pp=p, vpp=v, global_batch=2 * m, schedule=schedule,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("schedule", "p", "m", "v", "f", "b", "w", "makespan", "peaks"),
    [
        ("gpipe", 4, 8, 1, 1, 2, 0, 33, [8] * 4),
        ("1f1b", 4, 8, 1, 1, 2, 0, 33, [4, 3, 2, 1]),
        ("1f1b", 4, 2, 1, 1, 2, 0, 15, [2, 2, 2, 1]),
        ("interleaved", 4, 8, 2, 1, 2, 0, 57, [11, 9, 7, 5]),
        ("interleaved", 4, 8, 2, 0.5, 1, 0, 28.5, [11, 9, 7, 5]),
        ("interleaved", 4, 4, 2, 1, 2, 0, 33, [8, 8, 7, 5]),
        ("interleaved", 2, 4, 3, 2, 3, 0, 65, [7, 5]),
        ("looped-bfs", 4, 8, 2, 1, 2, 0, 57, [16] * 4),  # (m v + p - 1)(F + B), with all m v chunks kept
        ("looped-bfs", 4, 2, 2, 1, 2, 0, 27, [4] * 4),  # with m < p: (p v + m - 1)(F + B)
        ("zb-h1", 4, 8, 1, 1, 2, 1, 27, [4] * 4),
        ("zb-h1", 4, 8, 1, 3, 6, 2, 87, [4] * 4),
        ("zb-h1", 4, 8, 1, 2, 5, 3, 62, [4] * 4),  # W > F, where the published form gives 59
        ("zb-v", 2, 4, 1, 1, 2, 1, 25, [4] * 2),
        ("zb-v", 4, 8, 1, 1, 2, 1, 51, [8] * 4),
        ("zb-v", 4, 8, 1, 3, 6, 2, 156, [8] * 4),
        ("dualpipe", 4, 8, 1, 1, 2, 1, 26, [5] * 4),
        ("dualpipe", 8, 20, 1, 1, 2, 1, 66, [9] * 8),  # 63 if a pair were two actions
        ("dualpipe-v", 2, 4, 1, 1, 2, 1, 26, [5] * 2),
    ],
)
def test_makespan_and_live_chunks(schedule, p, m, v, f, b, w, makespan, peaks):
    result = pipeline(schedule, p, m, f, b, w, v)
    assert result.step_time_s == close(makespan)
    assert live_chunks(result) == peaks


@pytest.mark.parametrize(
    ("schedule", "p", "m", "v", "f", "b", "w", "x", "makespan", "peaks"),
    [
        ("interleaved", 4, 8, 2, 2, 4, 0, 5, 103, [12, 10, 8, 6]),
        ("dualpipe", 8, 20, 1, 1, 2, 1, 3, 66, [9] * 8),
        ("dualpipe", 8, 20, 1, 2, 4, 2, 5, 118, [9] * 8),
        ("dualpipe", 8, 20, 1, 3, 4, 2, 6, 144, [9] * 8),  # F > I, where the published bubble gives 141
        ("dualpipe", 8, 20, 1, 3, 6, 2, 7, 176, [9] * 8),  # F < I, where it gives 179
        ("dualpipe-v", 4, 10, 1, 2, 4, 2, 5, 118, [9] * 4),
    ],
)
def test_makespan_with_overlapped_pairs(schedule, p, m, v, f, b, w, x, makespan, peaks):
    result = paired(schedule, p, m, f, b, w, x, v)
    assert result.step_time_s == close(makespan)
    assert live_chunks(result) == peaks


@pytest.mark.parametrize("seed", range(12))
def test_closed_forms(seed):
    rng = random.Random(seed)
    p, v, f, i, w = rng.randint(2, 5), rng.randint(2, 3), *(rng.uniform(1, 3) for _ in range(3))
    b, few, many = i + w, rng.randint(1, 2 * p), p * rng.randint(2, 3)
    for schedule in ("gpipe", "1f1b"):
        result = pipeline(schedule, p, few, f, b)
        assert result.step_time_s == close((few + p - 1) * (f + b))
        assert result.breakdown_s["bubble"] == close((p - 1) * (f + b))
    interleaved = pipeline("interleaved", p, many, f, b, v=v)
    assert interleaved.step_time_s == close((many * v + p - 1) * (f + b))
    assert live_chunks(interleaved) == [min(many * v, p * v + p - 1 - 2 * r) for r in range(p)]
    bubble = (p - 1) * max(f + b - 2 * w, f, i)
    assert pipeline("zb-h1", p, many, f, b, w).step_time_s == close(many * (f + b) + bubble)
    assert pipeline("zb-v", p, many, f, 2 * f, f).step_time_s == close((6 * many + p - 1) * f)


@pytest.mark.parametrize("seed", range(6))
def test_closed_forms_of_pairs(seed):
    rng = random.Random(seed)
    half, f = rng.randint(2, 3), rng.uniform(2, 3)
    w, n = rng.uniform(1, 2), half * rng.randint(2, 3)
    b = f + w  # the published bubble holds where F = I
    x = rng.uniform(b, f + b)
    makespan = 2 * n * (f + b) - (2 * n - 2 * half - 1) * (f + b - x) + (half - 1) * (x + b - 3 * w)
    assert paired("dualpipe-v", half, n, f, b, w, x).step_time_s == close(makespan)
    assert paired("dualpipe", 2 * half, 2 * n, f, b, w, x).step_time_s == close(makespan)
    assert paired("1f1b", 1, n, f, b, w, x).step_time_s == close(f + (n - 1) * x + b)
    combined = (2 * n + half - 1) * (f + b) - (2 * n - half - 1) * (f + b - x)
    assert paired("interleaved", half, n, f, b, w, x, v=2).step_time_s == close(combined)


@pytest.mark.parametrize(("schedule", "makespan"), [("gpipe", 39), ("1f1b", 49)])
def test_latency_stays_on_the_critical_path_of_1f1b(schedule, makespan):
    assert pipeline(schedule, 4, 8, 1, 2, scale_up={"latency": "1 s"}).step_time_s == close(makespan)


def test_a_send_that_is_not_overlapped_holds_its_stage():
    # The first stage takes 1 + 1 for each of 8 forwards; the second ends its last at 17. It then takes 2 + 1
    # for each backward, and the first stage needs 2 more.
    result = pipeline("gpipe", 2, 8, 1, 2, scale_up={"latency": "1 s"}, overlap=[])
    assert result.step_time_s == close(17 + 8 * 3 + 2)


def test_a_slow_stage_sets_the_pace():
    def stage(number):
        return [chunk(2, 4) if number == 3 else chunk(1, 2)]

    assert run_stages(stage, devices=4, pp=4, global_batch=8).step_time_s == close(3 + 8 * 6 + 6)
    assert pipeline("1f1b", 4, 8, 1, 2, slow_devices={3: 2}).step_time_s == close(57)


@pytest.mark.parametrize(("transfer", "pair"), [(1, 48), (2, 48), (3, 49), (4, 64), (10, 160)])
def test_four_layers_of_a_pair_on_two_streams(transfer, pair):
    """Six ops of compute of 2 and four transfers in each layer, as in Megatron's combined 1F1B."""
    gradients = [work(2, "backward"), work(2, "backward", True)]
    layer = block(
        [work(2), dispatch(transfer), work(2), dispatch(transfer), work(0)],
        [work(0, "backward"), dispatch(transfer), *gradients, dispatch(transfer), *gradients],
        experts=True,
    )
    result = run_stages([layer] * 4, TWO_EXPERT_RANKS, devices=2, global_batch=4)
    alone = 4 * (12 + 4 * transfer)  # the first forward and the last backward
    assert result.step_time_s - alone == close(pair)
