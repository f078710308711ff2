"""Expert loads: reach, capacity, placement, and traces replayed through the engine."""

import math

import numpy as np
import pytest
from core_cases import EXPERT_HIDDEN, HIDDEN, LAYERS, MOE, SEQ, TOP_K, UP, close, simulated, toy

import sim
from sim.routing import placement, reach
from sim.routing.capacity import capacity
from sim.routing.loads import Loads

ROW = HIDDEN * 2
ZIPF = {"routing": {"load": "zipf", "exponent": 1}}
DEEPSEEK = {"model.moe": {"experts": 256, "top_k": 8, "expert_hidden": 64}}
LIMITED = {"model.moe.groups": 8, "model.moe.top_groups": 4}
AXES = ["step", "micro_batch", "layer", "source", "expert"]


def hot(expert):
    """Every token picks this expert, and one of the other seven."""
    return np.where(np.arange(8) == expert, 7, 1)


@pytest.fixture
def traced(tmp_path):
    def run(counts, *layers, **keys):
        """`counts` is [step, micro-batch, layer, sender, expert], with leading axes left out."""
        counts, path = np.array(counts, ndmin=5), tmp_path / "trace.npz"
        sim.save_trace(path, counts=counts, axes=AXES)
        return simulated(MOE, *layers, **({"devices": 8, "ep": 8, "trace": path} | keys))

    return run


def by_axis(axis, rows):
    shape = [1, 1, 1, 1, -1]
    shape[AXES.index(axis)] = len(rows)
    return np.reshape(rows, shape)


def sampled_tokens(popularity, top_k, groups=1, top_groups=1, tokens=20_000):
    """[token, k] from a router with noisy scores, which keeps the groups of its best experts."""
    scores = np.log(popularity) + np.random.default_rng(0).gumbel(size=(tokens, len(popularity)))
    grouped = scores.reshape(tokens, groups, -1)
    best = grouped.max(axis=2)
    grouped[best < np.sort(best, axis=1)[:, [-top_groups]]] = -np.inf
    return np.argpartition(-scores, top_k, axis=1)[:, :top_k]


@pytest.mark.parametrize(
    ("experts", "top_k", "parts", "limit", "expected", "digits"),
    [
        (8, 2, 2, (1, 1), 11 / 7, 12),
        (256, 8, 8, (1, 1), 5.2947, 4),
        (256, 8, 64, (1, 1), 7.676, 2),
        (128, 8, 4, (1, 1), 3.6290, 4),  # as if 4 nodes of 8 were picked at random
        (256, 8, 8, (8, 4), 3.9831, 4),  # we pick by best expert; the sum of the best two gives 3.96
        (256, 8, 64, (8, 4), 7.47, 1),
    ],
)
def test_parts_that_a_token_reaches(experts, top_k, parts, limit, expected, digits):
    chosen, starts = np.full((1, experts), top_k / experts), np.arange(parts) * (experts // parts)
    (hits,) = reach.expected_hits(chosen, [starts], top_k, *limit)
    assert hits.sum() == pytest.approx(expected, abs=0.6 * 10**-digits)


@pytest.mark.parametrize(
    ("keys", "copies"),
    [
        ({}, 8),
        ({"software.dispatcher": "deepep"}, 5.2947),
        ({"software.dispatcher": "deepep"} | LIMITED, 3.9831),
    ],
)
def test_copies_of_a_token_on_the_nics(keys, copies):
    links = simulated(DEEPSEEK, keys, devices=64, ep=64).links
    sent = links[(links.tier == "nic") & links.source.str.isdigit()].ep_bytes
    assert sent.tolist() == close([4 * LAYERS * SEQ * ROW * copies * 7 / 8] * 64, 2e-5)


@pytest.mark.parametrize(("remedy", "ep"), [("round-robin", 64), ("balanced", 128)])
def test_a_placement_that_scatters_the_groups_loses_their_limit(remedy, ep):
    """EPLB keeps groups whole only if the nodes divide them, which 16 nodes do not."""
    free, limited = (
        simulated(DEEPSEEK, limit, devices=ep, ep=ep, dispatcher="deepep", placement=remedy)
        for limit in ({}, LIMITED)
    )
    assert limited.network_bytes["ep"] == close(free.network_bytes["ep"])


@pytest.mark.parametrize("exponent", [0, 0.5, 1])
@pytest.mark.parametrize("limit", [(1, 1), (8, 4), (8, 2)])
@pytest.mark.parametrize("parts", [2, 8, 64])
def test_hit_probabilities_follow_sampled_tokens(exponent, limit, parts):
    popularity = np.random.default_rng(1).permutation(np.arange(1.0, 257) ** -exponent)
    ids, starts = sampled_tokens(popularity, 8, *limit, tokens=4000), np.arange(parts) * (256 // parts)
    chosen = np.bincount(ids.ravel(), minlength=256)[None] / len(ids)
    sampled = np.array([(ids // (256 // parts) == part).any(axis=1).mean() for part in range(parts)])
    (hits,) = reach.expected_hits(chosen, [starts], 8, *limit)
    assert hits.sum() == close(sampled.sum(), 0.03)
    # Under a tight limit a token's experts crowd together, and a hot rank's share is overstated.
    assert hits.max() == close(sampled.max(), 0.25 if limit == (8, 2) else 0.08)
    assert reach.counted_hits(ids, np.arange(256), starts) == close(sampled)


@pytest.mark.parametrize(
    "routing",
    [
        {"load": "uniform"},
        {"load": "typical"},
        {"load": "zipf", "exponent": 20},
        {"load": "dirichlet", "concentration": 0.001, "drift": 5},
    ],
)
@pytest.mark.parametrize("tokens", [1, 7, 4096])
def test_assignments_are_conserved_and_a_tokens_experts_are_distinct(routing, tokens):
    scenario = toy(DEEPSEEK, {"routing": routing}, devices=4, ep=4, seq_len=tokens, global_batch=4 * 64)
    rows = Loads(scenario).of(0).rows
    assert (rows.sum(axis=1) == 4 * tokens * 8).all()
    assert (rows == np.rint(rows)).all()
    assert 0 <= rows.min() <= rows.max() <= 4 * tokens


def test_layouts_are_compared_on_the_same_luck():
    narrow, wide = (Loads(toy(DEEPSEEK, ZIPF, devices=8, ep=ep)) for ep in (2, 8))
    assert np.corrcoef(narrow.of(0, 1).offered[0], wide.of(0).offered[0])[0, 1] > 0.99
    assert np.corrcoef(wide.of(1).offered[0], wide.of(0).offered[0])[0, 1] < 0.5


@pytest.mark.parametrize(
    ("factor", "rows", "dropped", "within"), [(1, 128, 0.03468, 0.01), (1.25, 160, 0.000076, 0.1)]
)
def test_capacity_under_uniform_routing(factor, rows, dropped, within):
    """Each sender's count is Binomial(4096, 8 / 256)."""
    assert capacity(4096, 8, 256, factor) == rows
    keys = {"devices": 8, "ep": 8, "seq_len": 4096, "global_batch": 512, "capacity_factor": factor}
    assert simulated(DEEPSEEK, load="uniform", **keys).routing["dropped_share"] == close(dropped, within)
    assert simulated(DEEPSEEK, load="balanced", **keys).routing["dropped_share"] == 0


@pytest.mark.parametrize(("pad", "rows"), [(False, 10), (True, 16)])
def test_capacity_by_hand(traced, pad, rows):
    four = {"model.moe.experts": 4, "model.moe.top_k": 1}
    routing = traced([10, 4, 1, 1], four, devices=1, ep=1, seq_len=16, capacity_factor=1, pad=pad).routing
    assert (routing["dropped_share"], routing["padding_factor"]) == close((6 / 16, rows / 16))
    assert routing["max_over_mean"] == close(10 / 4)


def test_capacity_limits_each_sender_and_not_an_experts_total(traced):
    # Every expert's total is even, but each sender offers 7 / 14 to one expert and may send it 1 / 8.
    result = traced(by_axis("source", [hot(rank) for rank in range(8)]), capacity_factor=1)
    assert (result.routing["max_over_mean"], result.routing["dropped_share"]) == close((1, 1 / 2 - 1 / 8))


def test_padding_makes_time_and_traffic_independent_of_skew():
    even, skewed = (
        simulated(MOE, load, devices=8, ep=8, capacity_factor=1.5, pad=True) for load in ({}, ZIPF)
    )
    assert (skewed.step_time_s, skewed.network_bytes) == (close(even.step_time_s), even.network_bytes)
    assert skewed.routing["dropped_share"] > 0 == even.routing["dropped_share"]


@pytest.mark.parametrize(
    ("loads", "slots", "busiest"),
    [
        ("90 132 40 61 104 165 39 4 73 56 183 86", "5 6 5 7 8 4 3 4 10 9 10 2 0 1 11 1", 156),
        ("20 107 104 64 19 197 187 157 172 86 16 27", "7 10 6 8 6 11 8 9 2 4 5 1 5 0 3 1", 179.5),
    ],
)
def test_the_example_of_eplb(loads, slots, busiest):
    loads = np.array(loads.split(), float)
    placed = placement.balanced(loads, slots=16, ranks=8, groups=4, nodes=2)
    assert placed.tolist() == [int(slot) for slot in slots.split()]
    assert (loads / np.bincount(placed))[placed].reshape(8, 2).sum(axis=1).max() == busiest


@pytest.mark.parametrize("remedy", ["round-robin", "balanced"])
def test_placement_parts_hot_neighbours(traced, remedy):
    counts = [3, 3, 3, 3, 1, 1, 1, 1]
    even = traced([1] * 8, ep=2)
    assert traced(counts, ep=2).breakdown_s["imbalance"] > 0
    placed = traced(counts, ep=2, placement=remedy)
    assert placed.breakdown_s["imbalance"] == 0
    assert placed.breakdown_s["ep"] == close(even.breakdown_s["ep"])


def test_redundant_experts_share_the_load_and_cost_memory_and_traffic(traced):
    plain, spare = traced(hot(0)), traced(hot(0), redundant_experts=8)
    expert = 3 * HIDDEN * EXPERT_HIDDEN
    assert spare.routing["rows_per_expert_max"] <= plain.routing["rows_per_expert_max"] / 7 * (1 + 1e-6)
    assert spare.flops["executed"] == close(plain.flops["executed"])
    assert spare.memory["weights_bytes"] - plain.memory["weights_bytes"] == LAYERS * expert * 2
    assert spare.network_bytes["dp"] - plain.network_bytes["dp"] == close(8 * LAYERS * expert * 4 * 2)


def test_rows_and_bytes_when_every_token_picks_one_expert(traced):
    mixtral = {"model": {"base": "mixtral-8x7b", "layers": 1}}
    for counts, rows, received in (([1] * 8, 8192, 58_720_256), (hot(0), 32_768, 234_881_024)):
        result = traced(counts, mixtral, seq_len=4096)
        assert result.routing["rows_per_expert_max"] == close(rows)
        assert result.routing["rows_per_expert_mean"] * 8 == close(65_536)
        dispatch = result.timeline.query("name == 'moe.dispatch'").iloc[0]
        assert dispatch.end_s - dispatch.start_s == close(received / UP)


def test_a_rank_that_receives_nothing_costs_nothing(traced):
    result = traced([1, 1, 0, 0, 0, 0, 0, 0])
    weights = 2 * HIDDEN * EXPERT_HIDDEN * 2
    up = result.ledger.query("operator == 'experts.down' and phase == 'forward'").iloc[0]
    rows = 8 * SEQ * TOP_K
    assert up.total_bytes == close(LAYERS * (weights + rows * (HIDDEN + EXPERT_HIDDEN) * 2))


def test_it_does_not_matter_which_rank_is_hot(traced):
    steps = [traced(hot(expert)).step_time_s for expert in range(8)]
    assert steps == close([steps[0]] * 8)


@pytest.mark.parametrize("axis", ["micro_batch", "layer"])
def test_a_moving_hot_spot_costs_as_much_as_a_fixed_one(traced, axis):
    keys = {"layers": 8, "global_batch": 64}
    moving = traced(by_axis(axis, [hot(expert) for expert in range(8)]), **keys)
    assert moving.step_time_s == close(traced(hot(0), **keys).step_time_s)
    assert moving.step_time_s > 1.2 * traced([1] * 8, **keys).step_time_s


def test_senders_that_favour_their_own_expert_send_less(traced):
    own, next_ = (traced(by_axis("source", [hot((rank + by) % 8) for rank in range(8)])) for by in (0, 1))
    assignments = 4 * LAYERS * 8 * SEQ * TOP_K * ROW
    assert own.network_bytes["ep"] == close(assignments * 7 / 14)
    assert next_.network_bytes["ep"] == close(assignments * 13 / 14)


@pytest.mark.parametrize(("ep", "away"), [(4, 6 / 14), (2, 4 / 14)])
def test_a_trace_replays_at_another_ep(traced, ep, away):
    result = traced(by_axis("source", [hot(rank) for rank in range(8)]), ep=ep)
    assert result.network_bytes["ep"] == close(4 * LAYERS * 8 * SEQ * TOP_K * ROW * away)
    assert any("8 senders are spread" in sentence for sentence in result.assumptions)


def test_token_ids_give_exact_de_duplication(tmp_path):
    """All experts are equally loaded, but a token's two lie on one rank, or on both."""

    def copies(pairs):
        path = tmp_path / "ids.npz"
        sim.save_trace(path, expert_ids=np.array(pairs)[:, None].repeat(LAYERS, axis=1))
        result = simulated(MOE, devices=2, ep=2, dispatcher="deepep", trace=path)
        return result.network_bytes["ep"] / (4 * LAYERS * 2 * SEQ * ROW)

    assert copies([[0, 1], [2, 3], [4, 5], [6, 7]]) == close(1 / 2)
    assert copies([[0, 4], [1, 5], [2, 6], [3, 7]]) == close(1)


def test_several_steps_give_the_spread(traced):
    steps = [[1] * 8, hot(3), [2, 1, 1, 1, 1, 1, 1, 1]]
    even, worst, mild = (traced(step) for step in steps)
    result = traced(by_axis("step", steps))
    assert result.step_time_s == result.trace_steps["median_s"] == close(mild.step_time_s)
    assert result.trace_steps["step_times_s"] == close([each.step_time_s for each in (even, worst, mild)])
    assert (result.trace_steps["worst_step"], result.memory) == (1, worst.memory)


def test_placement_is_planned_on_earlier_steps(traced):
    first, second = [3, 3, 1, 1, 3, 3, 1, 1], [3, 1, 3, 1, 3, 1, 3, 1]
    steady, shifted = (
        traced(by_axis("step", [first, then]), ep=2, placement="balanced") for then in (first, second)
    )
    assert steady.breakdown_s["imbalance"] == 0 < shifted.breakdown_s["imbalance"]


def test_the_hot_rank_needs_more_memory_and_may_not_fit(traced):
    even = traced([1] * 8)
    skewed = traced(hot(5), {"cluster.device.memory": f"{math.ceil(even.memory['peak_bytes'])} B"})
    kept = 2 * (HIDDEN + 3 * EXPERT_HIDDEN)  # a row's input, both branches and their product
    more_rows = LAYERS * (8 - 2) * SEQ
    assert skewed.memory["activations_bytes"] - even.memory["activations_bytes"] == close(more_rows * kept)
    assert (skewed.memory["rank"], skewed.memory["fits"]) == (5, False)
    assert "rank 5" in skewed.warnings[0]
