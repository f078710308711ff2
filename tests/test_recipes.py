"""Block-scaled formats, FP8 attention, Muon, kept tensors and offload, on scenarios worked out by hand."""

import pytest
from core_cases import FFN, HEADS, HIDDEN, MOE, PEAK, REALISTIC, SEQ, TOP_K, UP, VOCAB, close, simulated, toy
from hybrid_cases import FP4, HOST_LINK
from staged import run_stages, work

import sim
from sim.model.block import assemble
from sim.model.operator import Operator
from sim.study.levers import levers

H = HIDDEN
STREAM, MATRICES = SEQ * H * 2, 4 * H**2 + 3 * H * FFN  # bytes between two blocks; a layer's GEMM weights
ALL = 2 * (MATRICES + 2 * H) + 2 * VOCAB * H + H


def rows(result, phase, *names):
    found = result.details.ledger.rows()
    return [row for row in found if row["phase"] == phase and (not names or row["operator"] in names)]


def flops(result, phase, *names):
    return sum(row["total_flops"] for row in rows(result, phase, *names))


def newton_schulz(short, long):
    return 5 * (4 * short**2 * long + 2 * short**3)


@pytest.mark.parametrize(
    ("precision", "width", "peak"),
    [("fp8-blockwise", 33 / 32, 2), ("mxfp8", 33 / 32, 2), ("nvfp4", 9 / 16, 4)],
)
def test_a_format_has_its_scales_and_its_peak(precision, width, peak):
    result, wide = simulated(FP4, precision=precision, layers=1), simulated(layers=1)
    (up,) = rows(result, "forward", "ffn.up")
    assert up["bytes"] == close((SEQ * H + H * 2 * FFN) * width + SEQ * 2 * FFN * 2)
    assert result.mfu == close(result.mfu_bf16 / peak)
    # The inputs of three GEMMs are saved quantized; attention's output stays wide.
    assert wide.hbm_bytes["saved"] - result.hbm_bytes["saved"] == close(SEQ * (2 * H + FFN) * (2 - width))


@pytest.mark.parametrize(
    ("precision", "held"), [("fp8", 2), ("mxfp8", 2 * 33 / 32), ("nvfp4", 2 + 2 * 9 / 16)]
)
def test_megatron_keeps_a_weight_quantized_for_both_directions(precision, held):
    weights = simulated(FP4, precision=precision, framework="megatron").memory["weights_bytes"]
    assert weights == close(2 * MATRICES * held + 2 * (ALL - 2 * MATRICES))


def test_layers_and_parts_may_have_another_precision():
    def dtypes(name, **keys):
        result = simulated(FP4, {"model.mtp_layers": 1}, layers=5, precision="nvfp4", **keys)
        return {row["dtype"]: row["calls"] for row in rows(result, "forward", name)}

    assert dtypes("ffn.up", bf16_layers=[1, 2]) == {"bf16": 4, "nvfp4": 2}
    assert dtypes("ffn.up", precision_of={"mtp": "bf16", "attention": "mxfp8"}) == {"bf16": 1, "nvfp4": 5}
    assert dtypes("attention.qkv", precision_of={"attention": "mxfp8"}) == {"mxfp8": 6}
    assert (dtypes("head"), dtypes("head", precision_of={"head": "fp8"})) == ({"bf16": 2}, {"fp8": 2})


def test_fp8_attention_runs_at_the_fp8_peak_and_saves_8_bit_inputs():
    plain, narrow = (simulated(layers=1, seq_len=16 * SEQ, fp8_attention=on) for on in (False, True))
    assert rows(narrow, "forward", "attention.core")[0]["time_s"] == close(
        2 * (16 * SEQ) ** 2 * H / (2 * PEAK)
    )
    assert plain.hbm_bytes["saved"] - narrow.hbm_bytes["saved"] == 3 * 16 * SEQ * H


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"training.precision": "nvfp4"}, "has no fp4 peak; set cluster.device.flops.fp4 or train in fp8"),
        (
            {"training.precision": "mxfp8"},
            "has no mxfp8 peak; set cluster.device.flops.mxfp8 or train in fp8",
        ),
        (
            {"training.fp8_attention": True, "cluster.device.flops.fp8": None},
            "fp8_attention: custom has no fp8",
        ),
        ({"training.offload.optimizer": 1}, "no host link; set cluster.device.host_bandwidth"),
        ({"training.offload.activations": ["layer_input"]}, "no host link"),
        (HOST_LINK | {"training.keep": "q_proj", "training.offload.activations": "q_proj"}, "only one place"),
        ({"training.keep": ["query"]}, "training.keep"),
        ({"training.bf16_layers": [2, 1]}, "only 2 layers"),
    ],
)
def test_what_the_device_lacks_is_refused_with_the_way_out(changes, message):
    with pytest.raises(sim.ScenarioError, match=message):
        toy(changes)


def test_muon_keeps_one_moment_for_a_matrix_and_two_for_the_rest():
    assert simulated(optimizer="muon").memory["optimizer_bytes"] == 8 * 2 * MATRICES + 12 * (
        ALL - 2 * MATRICES
    )


def test_muon_never_splits_a_matrixs_state():
    assert simulated(optimizer="muon", devices=64).memory["optimizer_bytes"] == close(8 * 2 * H * FFN, 0.01)


def test_muon_works_on_each_matrix_by_its_shape():
    layer = sum(newton_schulz(H, long) for long in (3 * H, H, 2 * FFN, FFN))
    assert flops(simulated(optimizer="muon"), "optimizer") == close(2 * layer)


@pytest.mark.parametrize(
    ("devices", "longs"), [(2, [2 * FFN, FFN, 3 * H, H]), (8, [2 * FFN]), (64, [2 * FFN])]
)
def test_the_rank_with_most_newton_schulz_work_sets_the_time(devices, longs):
    """Two ranks take a layer's worth each; past eight, no rank has more than the largest matrix."""
    result = simulated(optimizer="muon", devices=devices)
    seconds = sum(row["device_time_s"] for row in rows(result, "optimizer", "optimizer.newton_schulz"))
    assert seconds == close(sum(newton_schulz(H, long) for long in longs) / PEAK)
    assert result.breakdown_s["optimizer"] > seconds


def test_tp_ranks_gather_a_matrix_and_repeat_muons_work():
    adam, muon = (simulated(devices=2, tp=2, optimizer=name) for name in ("adamw", "muon"))
    assert muon.breakdown_s["tp"] - adam.breakdown_s["tp"] == close(2 * MATRICES * 2 / 2 / UP)
    assert flops(muon, "optimizer") == close(2 * flops(simulated(optimizer="muon"), "optimizer"))
    assert muon.breakdown_s["compute"] == close(adam.breakdown_s["compute"])


@pytest.mark.parametrize(
    ("tensor", "size", "spared"),
    [
        ("q_proj", STREAM, 2 * SEQ * H**2),
        ("out_proj", STREAM, 2 * SEQ * H**2),
        ("attention_output", STREAM + 4 * SEQ * HEADS, 2 * SEQ**2 * H),
        ("up_proj", 2 * SEQ * FFN, 2 * SEQ * H * FFN),
        ("mlp_output", STREAM, 2 * SEQ * H * FFN),
    ],
)
def test_a_kept_tensor_costs_its_bytes_and_spares_its_operator(tensor, size, spared):
    full, kept = (simulated(layers=1, recompute="full", keep=names) for names in ([], [tensor]))
    assert kept.hbm_bytes["saved"] - full.hbm_bytes["saved"] == close(size)
    assert flops(full, "recompute") - flops(kept, "recompute") == close(spared)


def test_per_op_redoes_every_second_gemm_and_no_attention():
    assert flops(simulated(layers=1, recompute="per-op"), "recompute") == close(
        2 * SEQ * (2 * H**2 + H * FFN)
    )


def test_per_op_keeps_what_crossed_the_network_and_redoes_the_experts():
    none, per_op, full = (
        simulated(MOE, devices=2, ep=2, recompute=mode) for mode in ("none", "per-op", "full")
    )
    assert none.network_bytes["ep"] == per_op.network_bytes["ep"] == full.network_bytes["ep"] / 1.5
    assert flops(per_op, "recompute", "experts.up", "experts.down") == flops(
        none, "forward", "experts.up", "experts.down"
    )
    assert per_op.hbm_bytes["saved"] - full.hbm_bytes["saved"] == close(
        4 * ((3 + 2 * TOP_K) * STREAM + 4 * SEQ * HEADS)
    )


def test_deepseek_16b_fits_under_per_op_as_torchtitan_measured():
    """It reserved 73.3 GiB, and twice the batch ran out of memory (torchtitan issue 1789)."""
    mla = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
    moe = {"experts": 64, "top_k": 6, "expert_hidden": 1408, "shared_hidden": 2816, "dense_layers": 1}
    job = {
        "model": {
            "layers": 27,
            "hidden": 2048,
            "heads": 16,
            "ffn_hidden": 10944,
            "vocab": 102400,
            "mla": mla,
            "moe": moe,
        },
        "cluster": {"device": "h100", "devices": 8},
        "layout": {"ep": 8, "zero": 3},
        "training": {"seq_len": 4096, "global_batch": 64, "micro_batch": 4, "recompute": "per-op"},
        "software": "pytorch",
    }
    run, doubled = (sim.simulate(sim.load(job, {"training.micro_batch": size})).memory for size in (4, 8))
    assert run["reserved_bytes"] == close(73.3 * 2**30, 0.06)
    assert (run["fits"], doubled["fits"]) == (True, False)


@pytest.mark.parametrize(("copy", "waited"), [(0.5, 0), (1.5, 3 * 0.5), (3, 3 * 2 + 3 * 1)])
def test_a_layers_copy_hides_behind_its_neighbours_pass(copy, waited):
    """Three of four layers leave beside a forward of 1 s, and return beside a backward of 2 s."""
    layer = assemble([[Operator("layer", (work(1),), (work(2),), saved=copy * 10e9)]], offloaded=["all"])
    result = run_stages([layer] * 4, HOST_LINK, offload={"activations": ["all"]})
    assert result.step_time_s == close(4 * 3 + waited)
    assert result.breakdown_s["host"] == close(waited)
    assert result.memory["activations_bytes"] == 2 * copy * 10e9


def test_offloaded_tensors_leave_the_device_and_are_not_recomputed():
    keys = {"layers": 12, "recompute": "full"}
    kept = simulated(keep=["out_proj"], **keys)
    away = simulated(HOST_LINK, offload={"activations": ["layer_input", "out_proj"]}, **keys)
    assert kept.memory["peak_bytes"] - away.memory["peak_bytes"] == close((12 - 2) * 2 * STREAM)
    assert flops(away, "recompute") == flops(kept, "recompute")
    copies = [row for row in sim.program(away.scenario) if row["action"] in ("OFFLOAD", "RELOAD")]
    assert [row["bytes"] for row in copies] == [2 * STREAM] * 2 * 11


def test_only_the_first_layers_may_offload():
    rows = sim.program(toy(HOST_LINK, layers=12, offload={"activations": "all", "layers": 3}))
    for action, layers in (("OFFLOAD", [0, 1, 2]), ("RELOAD", [2, 1, 0])):
        assert [row["of"] for row in rows if row["action"] == action] == [f"layer {each}" for each in layers]


def test_an_offloaded_optimizer_costs_two_copies_and_the_hosts_update():
    plain, half = (simulated(HOST_LINK, devices=2, offload={"optimizer": share}) for share in (0, 0.5))
    assert half.memory["optimizer_bytes"] == close(plain.memory["optimizer_bytes"] / 2)
    assert half.breakdown_s["host"] == close(ALL / 4 * ((4 + 2) / 10e9 + (4 + 24 + 2) / 50e9))
    assert half.breakdown_s["optimizer"] == close(plain.breakdown_s["optimizer"] / 2)


def test_a_copy_takes_hbm_bandwidth_from_the_kernels_beside_it():
    fast = REALISTIC | {"cluster.device.host_bandwidth": "500 GB/s"}
    plain, away = (
        simulated(fast, layers=4, seq_len=8192, offload={"activations": names}) for names in ([], ["all"])
    )
    assert away.breakdown_s["compute"] > plain.breakdown_s["compute"]


def test_explain_tries_a_faster_host_link_and_no_offload():
    scenario = toy(HOST_LINK, offload={"optimizer": 1})
    tried = {lever.key: lever.change for lever in levers(scenario)}
    assert (tried["cluster.device.host_bandwidth"], tried["training.offload"]) == ("20 GB/s", None)


def test_only_the_kept_tensors_that_spare_nothing_are_named():
    result = simulated(recompute=["mlp"], keep=["expert_fc1", "q_proj", "up_proj"])
    assert any("keep changes nothing for expert_fc1, q_proj in" in each for each in result.assumptions)
