"""FLOPs, HBM bytes, network bytes and memory against their formulas, and against known models."""

from collections import Counter

import pytest
from core_cases import (
    EXPERT_HIDDEN,
    EXPERTS,
    FFN,
    HBM,
    HIDDEN,
    LAYERS,
    MOE,
    PEAK,
    REALISTIC,
    SEQ,
    TOP_K,
    VOCAB,
    close,
    simulated,
    toy,
)

import sim
from sim.hardware.gemm import Gemm
from sim.hardware.kernel import Kernel
from sim.hardware.roofline import ideal_time
from sim.model.masks import window_mask
from sim.model.stages import Blocks
from sim.spec.number_formats import BF16

N, D, F = SEQ, HIDDEN, FFN
STREAM = N * D * 2  # bytes between two blocks
LAYER_PARAMETERS = 4 * D**2 + 3 * D * F + 2 * D
PARAMETERS = LAYERS * LAYER_PARAMETERS + 2 * VOCAB * D + D

# Shapes from each model's config.json.
QWEN3_4B = {
    "layers": 36, "hidden": 2560, "heads": 32, "kv_heads": 8, "head_dim": 128, "ffn_hidden": 9728,
    "vocab": 151936,
}  # fmt: skip
GPT_OSS = {
    "layers": 36, "hidden": 2880, "heads": 64, "kv_heads": 8, "head_dim": 64, "vocab": 201088,
    "window": {"size": 128, "full_every": 2}, "moe": {"experts": 128, "top_k": 4, "expert_hidden": 2880},
}  # fmt: skip
V2_LITE = {
    "layers": 27, "hidden": 2048, "heads": 16, "ffn_hidden": 10944, "vocab": 102400,
    "mla": {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128},
    "moe": {"experts": 64, "top_k": 6, "expert_hidden": 1408, "shared_hidden": 2816, "dense_layers": 1},
}  # fmt: skip
QWEN_MOE = {
    "layers": 24, "hidden": 2048, "heads": 16, "vocab": 151936,
    "moe": {"experts": 60, "top_k": 4, "expert_hidden": 1408, "shared_hidden": 5632},
}  # fmt: skip
GPT3 = {
    "layers": 8, "hidden": 12288, "heads": 96, "ffn_hidden": 4 * 12288, "vocab": 8,
    "gated": False, "dropout": True,
}  # fmt: skip


def whole(model):
    return {"model": {"base": model}}


def row(result, operator, phase="forward"):
    (found,) = [r for r in result.details.ledger.rows() if (r["operator"], r["phase"]) == (operator, phase)]
    return found


def flops(result, family, phases=("forward",)):
    rows = result.details.ledger.rows()
    return sum(r["total_flops"] for r in rows if r["family"] == family and r["phase"] in phases)


def per_token(result, family):
    return flops(result, family, ("forward", "backward")) / result.scenario.tokens_per_step


def test_a_linear_layer_forward_and_backward():
    result = simulated()
    for name, phase in (
        ("ffn.down", "forward"),
        ("ffn.down.dgrad", "backward"),
        ("ffn.down.wgrad", "backward"),
    ):
        found = row(result, name, phase)
        assert (found["flops"], found["bytes_lower_bound"]) == (2 * N * D * F, 2 * (N * D + D * F + N * F))
        assert found["time_s"] == close(2 * N * D * F / PEAK)
        assert (found["bound"], found["ridge"]) == ("compute", PEAK / HBM)


def test_few_rows_are_bound_by_reading_the_weights():
    found = row(simulated(seq_len=2), "ffn.down")
    assert (found["intensity"], found["bound"]) == (close(2 * 2 / 2, 0.01), "memory")
    assert found["time_s"] == close(found["bytes"] / HBM)


def test_both_sides_of_the_roofline_are_in_base_units():
    device = toy({"cluster.device": "h100"}).cluster.device
    kernel = Kernel("", "", 1e9, 1e9, shape=Gemm(1, 1, 1, BF16))
    assert ideal_time(kernel, device) == close(298.5e-6, 1e-4)


def test_an_ideal_step_on_one_device_is_the_sum_of_its_rooflines():
    result = simulated(MOE, global_batch=3)
    rows = result.details.ledger.rows()
    expected = sum(r["calls"] * max(r["flops"] / PEAK, r["bytes_lower_bound"] / HBM) for r in rows)
    assert result.step_time_s == close(expected)
    assert [sum(r[share] for r in rows) for share in ("flops_share", "time_share")] == close([1, 1])


def test_flops_of_each_family():
    dense, moe = simulated(), simulated(MOE)
    assert flops(dense, "projection") == LAYERS * 8 * N * D**2
    assert flops(dense, "attention") == LAYERS * 4 * N * SEQ * D / 2
    assert flops(dense, "ffn") == LAYERS * 6 * N * D * F
    assert flops(moe, "router") == LAYERS * 2 * N * D * EXPERTS
    assert flops(moe, "experts") == close(LAYERS * 6 * N * TOP_K * D * EXPERT_HIDDEN)
    for family in ("projection", "attention", "ffn", "head"):
        assert flops(dense, family, ["backward"]) == 2 * flops(dense, family)


def test_only_naive_attention_moves_the_square():
    flash, naive = simulated(), simulated(attention="naive")
    assert row(flash, "attention.core")["bytes_lower_bound"] == 4 * 2 * N * D
    assert flops(naive, "attention") == LAYERS * 4 * N * SEQ * D
    assert row(naive, "attention.scores")["bytes_lower_bound"] == 2 * (2 * N * D + 8 * N * SEQ)
    assert naive.flops["model"] == flash.flops["model"]


def test_padded_experts_execute_their_capacity():
    result = simulated(MOE, capacity_factor=1.25, pad=True)
    assert result.routing["padding_factor"] == close(1.25)
    assert flops(result, "experts") == close(LAYERS * 6 * D * EXPERT_HIDDEN * EXPERTS * 320)


@pytest.mark.parametrize(
    ("recompute", "families"),
    [
        ("none", []),
        ("selective", ["attention"]),
        (["mlp"], ["ffn"]),
        ("full", ["projection", "attention", "ffn"]),
    ],
)
def test_recomputation_is_the_forward_of_what_is_redone(recompute, families):
    result = simulated(recompute=recompute)
    assert result.flops["executed"] - result.flops["model"] == sum(flops(result, each) for each in families)
    assert (result.breakdown_s["recompute"] > 0) == (result.hbm_bytes["recompute"] > 0) == bool(families)
    assert result.hfu / result.mfu == close(result.flops["executed"] / result.flops["model"])


def test_corrections_are_kept_apart_from_the_lower_bound():
    ideal, fused, unfused = (
        simulated(*each) for each in ([], [REALISTIC], [REALISTIC, {"software.fused": []}])
    )
    norms = [row(result, "ffn.norm") for result in (ideal, fused, unfused)]
    assert {each["bytes_lower_bound"] for each in norms} == {2 * STREAM}
    assert [each["bytes_corrections"] > 0 for each in norms] == [False, False, True]
    cramped = simulated(REALISTIC, {"cluster.device.on_chip_memory": "64 KiB"})
    assert row(cramped, "ffn.up")["bytes_reread"] > 0 == row(fused, "ffn.up")["bytes_reread"]


def test_adamw_moves_28_bytes_for_every_parameter_chosen_or_not():
    result = simulated(MOE, grad_dtype="bf16", seq_len=1)
    assert result.hbm_bytes["optimizer"] == close(28 * result.params["total"])
    assert result.breakdown_s["optimizer"] == close(28 * result.params["total"] / HBM)


@pytest.mark.parametrize(
    ("keys", "kind", "each_rank"),
    [
        ({"zero": 0}, "dp", 2 * 3 / 4 * 4 * PARAMETERS),
        ({"zero": 1, "global_batch": 12}, "dp", 3 / 4 * (4 + 2) * PARAMETERS),
        (
            {"zero": 1, "global_batch": 12, "overlap": ["dp_grad", "dp_param"]},
            "dp",
            3 / 4 * (4 + 2) * PARAMETERS,
        ),
        ({"zero": 2, "global_batch": 12}, "dp", 3 / 4 * (3 * 4 + 2) * PARAMETERS),
        ({"zero": 3, "global_batch": 12}, "dp", 3 / 4 * 3 * (4 + 2 + 2) * PARAMETERS),
        ({"pp": 4, "layers": 4, "global_batch": 5}, "pp", 5 * 2 * 3 * STREAM / 4),
        # Four all-reduces a layer, one for each end of the model, and the loss's three numbers a token.
        ({"tp": 4, "sequence_parallel": False}, "tp", 2 * 3 / 4 * ((4 * LAYERS + 2) * STREAM + 12 * N)),
        # Each becomes two halves, and a column-parallel backward gathers its input again.
        ({"tp": 4}, "tp", 3 / 4 * ((10 * LAYERS + 5) * STREAM + 24 * N)),
        ({"cp": 4}, "cp", LAYERS * 3 * 3 * 2 * STREAM / 4),  # K and V; then both again, with their gradients
        ({"cp": 4, "cp_mode": "allgather"}, "cp", LAYERS * 3 * 3 / 4 * 2 * STREAM),
        ({"cp": 4, "cp_mode": "alltoall"}, "cp", LAYERS * 2 * 3 / 4 * 4 * STREAM / 4),
    ],
)
def test_network_bytes_of_a_dense_model(keys, kind, each_rank):
    assert simulated(devices=4, **keys).network_bytes[kind] == close(4 * each_rank)


@pytest.mark.parametrize(
    ("keys", "each_exchange"),
    [
        ({}, 3 / 4 * TOP_K * STREAM),
        ({"routing.load": "zipf", "routing.exponent": 2}, 3 / 4 * TOP_K * STREAM),
        ({"routing.capacity_factor": 1.5, "routing.pad": True}, 3 / 4 * EXPERTS * 384 * D * 2),
        ({"software.dispatcher": "allgather"}, 3 * STREAM),
        ({"software.dispatcher": "deepep"}, 3 * (1 - 15 / 28) * STREAM),  # C(6, 2) / C(8, 2) miss a rank
        ({"software.dispatch_dtype": "fp8"}, 3 / 4 * TOP_K * N * D * (2 + 1 + 4 / 128) / 2),
    ],
)
def test_a_moe_layer_has_four_exchanges(keys, each_exchange):
    assert simulated(MOE, keys, devices=4, ep=4).network_bytes["ep"] == close(4 * LAYERS * 4 * each_exchange)


def test_dualpipe_holds_and_reduces_the_weights_twice():
    plain, dual = (simulated(devices=2, pp=2, global_batch=4, schedule=name) for name in ("1f1b", "dualpipe"))
    assert dual.memory["weights_bytes"] == 2 * PARAMETERS
    assert (plain.network_bytes["dp"], dual.network_bytes["dp"]) == (0, close(2 * 4 * PARAMETERS))


def test_the_same_collectives_whatever_the_costs():
    ideal, real = (simulated(MOE, costs, devices=16, tp=2, cp=2, pp=2, ep=4) for costs in ({}, REALISTIC))
    assert ideal.network_bytes == real.network_bytes
    first, second = (Counter(each.timeline.query("stream != 'compute'").name) for each in (ideal, real))
    assert first == second


@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        ({"zero": 0}, (2, 4, 12)),
        ({"zero": 0, "grad_dtype": "bf16", "optimizer": "adamw-bf16"}, (2, 2, 8)),
        ({"zero": 0, "optimizer": "adamw-8bit"}, (2, 4, 6)),
        ({"zero": 0, "optimizer": "sgd-momentum"}, (2, 4, 8)),
        ({"zero": 0, "precision": "fp32"}, (4, 4, 8)),  # the weights are their own master copy
        ({"zero": 1}, (2, 4, 12 / 4)),
        ({"zero": 1, "cp": 2}, (2, 4, 12 / 4)),
        ({"zero": 2}, (2, 4 / 4, 12 / 4)),
        ({"zero": 3}, (2 / 4, 4 / 4, 12 / 4)),
    ],
)
def test_bytes_for_each_parameter(keys, sizes):
    memory = simulated(devices=4, **keys).memory
    assert [memory[f"{part}_bytes"] / PARAMETERS for part in ("weights", "gradients", "optimizer")] == list(
        sizes
    )


def test_zero_3_counts_gathered_layers_as_buffers():
    plain = simulated(devices=4, layers=4).memory["buffers_bytes"]
    ahead = simulated({"layout.prefetch_layers": 2}, devices=4, layers=4, zero=3, overlap=["dp_param"])
    assert ahead.memory["buffers_bytes"] - plain == LAYER_PARAMETERS * (3 * 2 + 4)


def test_experts_shard_over_their_own_group():
    memory = simulated(whole("mixtral-8x7b"), devices=64, ep=8).memory
    assert sum(memory[f"{part}_bytes"] for part in ("weights", "gradients", "optimizer")) == 52_213_457_664


@pytest.mark.parametrize(
    ("tp", "sequence_parallel", "recompute", "expected"),
    [
        (1, False, "none", 2_868_903_936),
        (8, False, "none", 578_813_952),
        (8, True, "none", 358_612_992),
        (8, False, "selective", 327_155_712),
        (8, True, "selective", 106_954_752),
        (8, False, "full", 50_331_648),
    ],
)
def test_activations_of_a_gpt_layer(tp, sequence_parallel, recompute, expected):
    """Table 2 of Korthikanti et al., arXiv 2205.05198."""
    keys = {"devices": tp, "tp": tp, "sequence_parallel": sequence_parallel, "recompute": recompute}
    shallow, deep = (
        simulated(whole(GPT3), layers=layers, seq_len=2048, attention="naive", **keys) for layers in (2, 3)
    )
    assert deep.memory["activations_bytes"] - shallow.memory["activations_bytes"] == expected


@pytest.mark.parametrize(("pp", "vpp"), [(2, 1), (4, 1), (2, 2), (4, 2)])
def test_the_first_stage_holds_all_layers_worth(pp, vpp):
    result = simulated(
        whole(GPT3), devices=pp, pp=pp, vpp=vpp, global_batch=8, seq_len=2048, attention="naive"
    )
    interleaving = 1 + (pp - 1) / (pp * vpp) if vpp > 1 else 1
    assert result.stages[0]["memory"]["activations_bytes"] == close(8 * 2_868_903_936 * interleaving)


def test_zero_r_keeps_a_slice_of_each_input_and_gathers_it():
    keys = {"devices": 4, "tp": 4, "sequence_parallel": False, "recompute": "full"}
    kept, sliced = simulated(**keys), simulated({"layout.partition_activations": True}, **keys)
    assert kept.hbm_bytes["saved"] - sliced.hbm_bytes["saved"] == 4 * LAYERS * 3 / 4 * STREAM
    assert sliced.network_bytes["tp"] - kept.network_bytes["tp"] == close(4 * LAYERS * 3 / 4 * STREAM)


def test_a_layout_that_does_not_fit_is_simulated_and_says_so_first():
    result = simulated({"cluster.device.memory": "1 MB"})
    assert not result.memory["fits"]
    assert result.warnings[0].startswith("Does not fit")


def test_the_whole_run():
    result = simulated({"training.tokens": "1B"}, devices=2)
    steps = 1e9 / (2 * SEQ)
    assert result.whole_run["time_s"] == close(steps * result.step_time_s)
    assert result.whole_run["device_hours"] == close(2 * steps * result.step_time_s / 3600)
    assert result.whole_run["petaflop_s_days"] == close(steps * result.flops["model"] / 1e15 / 86_400)
    assert result.rules_of_thumb["flops_6nd"] == 6 * PARAMETERS * 1e9
    assert result.rules_of_thumb["compute_optimal_tokens"] == 20 * PARAMETERS
    assert result.rules_of_thumb["inference_bytes_16_bit"] == close(1.2 * 2 * PARAMETERS)


def test_tuned_dense_training_on_an_a100_is_in_the_usual_range():
    result = sim.simulate(sim.load("gpt3-175b"))  # the published range counts recomputation
    assert 120e12 <= result.hfu * result.scenario.cluster.device.flops.bf16 <= 180e12


def test_mfu_is_against_the_dense_peak_and_says_so():
    for precision, peak in (("bf16", 989), ("fp8", 1979)):
        result = simulated({"cluster.device": "h100"}, precision=precision)
        assert (result.mfu, result.mfu_bf16) == close(
            [result.tflops_per_device / each for each in (peak, 989)]
        )
        assert f"dense {precision} peak of {peak:,} TFLOP/s" in result.assumptions[0]
        assert "half the square" in result.assumptions[0]


def test_llama_has_three_matrices_and_half_the_square():
    result = simulated(whole("llama-3-8b"), seq_len=8192)
    assert result.params == {"total": 8_030_261_248, "active": 8_030_261_248}
    assert result.flops["model"] / 8192 == 51_470_401_536


def test_head_dim_need_not_be_hidden_over_heads():
    result = simulated(whole(QWEN3_4B), seq_len=4096)
    assert per_token(result, "attention") == 3_623_878_656
    assert result.flops["model"] / 4096 == 27_757_510_656


def test_a_window_keeps_fewer_pairs():
    result = simulated(whole(GPT_OSS), seq_len=4096)
    assert window_mask(result.scenario.model.window).pairs(4096) == 516_160
    # We count the router, and a causal square as S^2 / 2 rather than S (S + 1) / 2, as Megatron does.
    assert result.flops["model"] / 4096 - per_token(result, "router") == close(32_630_404_608, 2e-5)


def test_mla_and_mtp():
    plain, mtp = (simulated(whole("deepseek-v3"), {"model.mtp_layers": n}, seq_len=4096) for n in (0, 1))
    assert per_token(plain, "projection") / 6 / 61 == 187_107_328 - 1536 - 512  # less its two norms
    assert per_token(plain, "attention") == 30_702_305_280
    # Megatron's totals leave out the router and count the weights of some norms as products.
    for result, megatron in ((plain, 249_812_054_016), (mtp, 259_992_950_784)):
        assert result.flops["model"] / 4096 - per_token(result, "router") == close(megatron, 1e-5)
    assert mtp.params == plain.params
    assert (mtp.memory["weights_bytes"] - plain.memory["weights_bytes"]) / 2 == 11_610_067_968


def test_shared_and_routed_experts_have_their_own_widths():
    lite, qwen = simulated(whole(V2_LITE)), simulated(whole(QWEN_MOE))
    assert (per_token(lite, "experts"), per_token(lite, "shared")) == close((8_097_103_872, 2_699_034_624))
    assert per_token(qwen, "shared") == 4_982_833_152


@pytest.mark.parametrize(
    ("layers", "pp", "vpp"), [(30, 4, 1), (80, 16, 2), (80, 16, 3), (2, 4, 1), (20, 1, 1)]
)
def test_every_layer_is_placed_exactly_once(layers, pp, vpp):
    scenario = toy(layers=layers, devices=pp, pp=pp, vpp=vpp, global_batch=pp)
    stages = Blocks(scenario).stages(scenario, pp > 1)
    assert [each.layer for stage in stages for each in stage if each.layer >= 0] == list(range(layers))


def test_stage_layers_cannot_shrink_the_model():
    with pytest.raises(sim.ScenarioError, match="hold 1 layers but the model has 20"):
        toy(layers=20, stage_layers=[1])


def test_the_work_of_a_step_does_not_grow_with_its_point_to_point_transfers():
    """A budget in tasks: equal replicas add none, and an All-to-All is one however many ranks it has."""

    def tasks(devices, ep):
        result = simulated(
            MOE, {"model.moe.experts": 64}, devices=devices, ep=ep, pp=2, global_batch=4 * devices
        )
        return len(result.details.run.graph.tasks)

    assert tasks(2048, 64) == tasks(32, 8)
