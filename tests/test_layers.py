"""The newer layers: parameters, FLOPs, transfers and kernel times, from formulas and published timings."""

import pytest
from core_cases import (
    EXPERT_HIDDEN,
    EXPERTS,
    HEADS,
    HIDDEN,
    MLA,
    MOE,
    SEQ,
    TOP_K,
    UP,
    VOCAB,
    close,
    simulated,
    toy,
)
from hybrid_cases import made_of

import sim

H = HIDDEN
ONE_MIXER = {"model.layers": 1, "model.ffns": ["none"]}
ENDS = 2 * VOCAB * H + H
STREAM = SEQ * H * 2
AT_THE_CURVES = {
    "cluster.device.in_training": {"matrix_rate": 1, "matrix_rate_fp8": 1},
    "software.costs": {"attention_efficiency": 1, "elementwise_efficiency": 1},
}


def mixer_parameters(*layers):
    return simulated(ONE_MIXER, *layers).params["total"] - ENDS - H  # and its norm


def forward_flops(result, name):
    rows = result.details.ledger.rows()
    return sum(row["total_flops"] for row in rows if (row["operator"], row["phase"]) == (name, "forward"))


def milliseconds(model, name, phases=("forward",), device="h100", tokens=(1, 8192)):
    job = {
        "model": {"layers": 1, "hidden": 4096, "heads": 64, "ffn_hidden": 128, "vocab": 128} | model,
        "cluster": {"device": device, "devices": 1},
        "training": {"seq_len": tokens[1], "global_batch": tokens[0], "micro_batch": tokens[0]},
    }
    rows = sim.simulate(sim.load(job, AT_THE_CURVES)).details.ledger.rows()
    return 1e3 * sum(
        row["device_time_s"]
        for row in rows
        if name in row["operator"] and "head" not in row["operator"] and row["phase"] in phases
    )


def test_a_gated_delta_net():
    keys, values, heads = 4 * 32, 8 * 64, 8
    assert (
        mixer_parameters(made_of("delta-net"))
        == H * (2 * keys + 3 * values + 2 * heads) + 4 * (2 * keys + values) + 2 * heads + 64
    )
    assert (
        forward_flops(simulated(ONE_MIXER, made_of("delta-net")), "delta_net.scan")
        == 8 * heads * 32 * 64 * SEQ
    )


@pytest.mark.parametrize("full_rank", [False, True])
def test_kda(full_rank):
    width, low_rank = 8 * 64, 64 * (H + 8 * 64)
    expected = 4 * H * width + low_rank + (H * width if full_rank else low_rank) + H * 8 + 13 * width + 8 + 64
    assert mixer_parameters(made_of("kda"), {"model.kda.full_rank_gate": full_rank}) == expected


def test_mamba():
    inner, shared = 16 * 64, 2 * 2 * 32
    assert (
        mixer_parameters(made_of("mamba"))
        == H * (3 * inner + shared + 16) + 5 * (inner + shared) + 3 * 16 + inner
    )
    assert forward_flops(simulated(ONE_MIXER, made_of("mamba")), "mamba.scan") == 7 * inner * 32 * SEQ


@pytest.mark.parametrize("mixer", ["delta-net", "kda", "mamba"])
def test_a_linear_mixer_costs_the_same_for_each_token_at_any_length(mixer):
    short, long = (simulated(made_of(mixer), seq_len=tokens).flops["model"] for tokens in (1024, 65536))
    assert long == close(64 * short)


def test_cp_swaps_a_linear_mixers_sequence_for_heads():
    result = simulated(ONE_MIXER, made_of("delta-net"), devices=2, cp=2)
    widths = (2 * 128 + 2 * 512 + 2 * 8) + 512
    assert result.breakdown_s["cp"] == close(2 * (SEQ / 2 * widths * 2) / 2 / UP)
    with pytest.raises(sim.ScenarioError, match="2 key heads of a TP rank do not divide over cp = 4"):
        toy(made_of("delta-net"), devices=8, tp=2, cp=4)


def test_sparse_attention_on_mla_is_absorbed_and_sees_top_k_keys():
    result, rope = simulated(ONE_MIXER, made_of("sparse"), {"model.mla": MLA}), MLA["qk_rope_head_dim"]
    pairs = 128 * SEQ - 128 * 127 / 2
    assert forward_flops(result, "attention.core") == close(2 * HEADS * (64 + rope + 64) * pairs)
    assert forward_flops(result, "indexer.scores") == close(4 * 32 * SEQ**2)
    indexer = mixer_parameters(made_of("sparse"), {"model.mla": MLA}) - mixer_parameters({"model.mla": MLA})
    assert indexer == 4 * 32 * 96 + H * (32 + 4) + 2 * 32


def test_a_layer_may_share_the_indexer_before_it():
    own, shared = (simulated(made_of("sparse", second)) for second in ("sparse", "sparse-shared"))
    assert own.params["total"] - shared.params["total"] == H * (4 * 32 + 32) + 2 * 32
    assert forward_flops(own, "indexer.scores") == 2 * forward_flops(shared, "indexer.scores")
    assert forward_flops(own, "attention.core") == forward_flops(shared, "attention.core")


@pytest.mark.parametrize(
    ("ratio", "pooled_keys", "matrices"),
    [
        (0, 0, 0),
        (128, SEQ / 256, 2 * H * 64 + 128 * 64 + 64),
        (4, 128 * (1 - 127 / 512), 4 * H * 64 + 4 * 128 + 64 + 4 * H * 32 + 4 * 64 + 32 + 128 * 96 + 4 * H),
    ],
)
def test_compressed_attention(ratio, pooled_keys, matrices):
    model = (
        made_of("compressed")
        | {"model.compressed.ratios": [ratio]}
        | ({} if ratio == 4 else {"model.indexer": None})
    )
    plain = 96 * (H + HEADS * 64) + H * 64 + (96 + 64) + HEADS * 64 * 48 + 2 * 48 * H
    assert mixer_parameters(model) == plain + matrices
    keys = 16 - 16 * 15 / 2 / SEQ + pooled_keys
    assert forward_flops(simulated(ONE_MIXER, model), "attention.core") == close(4 * HEADS * 64 * keys * SEQ)


def test_a_gate_adds_one_matrix_to_attention_or_mla():
    gate = {"model.attention_gate": True}
    assert mixer_parameters(gate) == 5 * H**2
    assert mixer_parameters(gate, {"model.mla": MLA}) - mixer_parameters({"model.mla": MLA}) == H * HEADS * 32


def test_full_layers_may_have_heads_of_their_own_and_no_value_matrix():
    window = {
        "size": 16,
        "full_every": 1,
        "full_head_dim": 128,
        "full_kv_heads": 2,
        "full_keys_as_values": True,
    }
    assert mixer_parameters({"model.window": window}) == H * 128 * (2 * HEADS + 2)


def test_latent_moe_narrows_the_experts_and_the_all_to_all():
    wide, narrow = (
        simulated(MOE, {"model.moe.latent": width}, layers=1, devices=2, ep=2) for width in (None, 128)
    )
    assert narrow.network_bytes["ep"] == close(wide.network_bytes["ep"] * 128 / H)
    for count, experts in (("total", EXPERTS), ("active", TOP_K)):
        assert (
            wide.params[count] - narrow.params[count] == experts * 3 * (H - 128) * EXPERT_HIDDEN - 2 * H * 128
        )


def test_hyper_connections_widen_sends_and_saved_inputs():
    plain, wide = (
        simulated({"model.hyper_connections": n}, devices=2, pp=2, recompute="full") for n in (1, 4)
    )
    assert wide.network_bytes["pp"] == 2 * 4 * STREAM
    assert wide.hbm_bytes["saved"] - plain.hbm_bytes["saved"] == (2 * 3 + 4) * STREAM  # and the head's
    assert wide.params["total"] - plain.params["total"] == 4 * ((4 * H + 1) * 24 + 3) + (4 * H + 1) * 4 + 1


def test_the_bank_of_attention_residuals_grows_along_the_pipeline():
    """After 2, 4 and 6 layers in blocks of 3: the embedding, and 1, 2 and 2 blocks."""
    result = simulated({"model.attention_residual_block": 3}, layers=8, devices=4, pp=4)
    assert result.network_bytes["pp"] == 2 * (2 + 3 + 3) * STREAM
    assert result.params["total"] - simulated(layers=8).params["total"] == 8 * 2 * 2 * H


def test_mtp_layers_may_share_their_weights():
    one, shared, apart = (
        simulated({"model.mtp_layers": n, "model.mtp_shared": on})
        for n, on in ((1, False), (3, True), (3, False))
    )
    assert shared.memory["weights_bytes"] == one.memory["weights_bytes"] < apart.memory["weights_bytes"]
    assert shared.flops["model"] == apart.flops["model"]


def test_an_mtp_layer_has_the_last_attention_and_the_last_ffn():
    pattern = made_of("mamba", "attention", "none", "mamba") | {"model.ffns": ["none", "none", "moe", "none"]}
    assert toy(MOE, pattern, layers=4).model.layer_spec(4)[:2] == ("attention", "moe")


def test_search_splits_unlike_layers_by_their_time():
    """At 64k tokens, one layer of full attention outweighs the seven linear ones."""
    model = made_of("delta-net") | {"model.mixers": ["attention"] + ["delta-net"] * 7}
    scenario = toy(model, layers=8, devices=2, pp=2, seq_len=65536, global_batch=16)
    vary = {"layout.pp": [2], "layout.vpp": [1], "layout.schedule": ["1f1b"]}
    assert sim.search(scenario, vary=vary)["layout.stage_layers"][0] == "[1,7]"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.mixers": ["kda"]}, "model.kda: the model has kda layers"),
        (made_of("mamba") | {"model.mixers": None}, "model.mamba: no layer uses it"),
        (made_of("sparse") | {"model.mixers": ["sparse-shared"]}, "needs a sparse one before it"),
        ({"model.mixers": ["none"], "model.ffns": ["mlp", "none"]}, "neither a mixer nor an FFN"),
        ({"model.ffns": ["moe"]}, "moe layers and model.moe go together"),
    ],
)
def test_a_pattern_that_cannot_be_built_is_refused(changes, message):
    with pytest.raises(sim.ScenarioError, match=message):
        toy(changes)


def test_a_model_that_is_cut_to_fewer_layers_keeps_the_start_of_its_pattern():
    cut, written = (
        simulated(made_of("kda", "attention", "kda", "kda")),
        simulated(made_of("kda", "attention")),
    )
    assert cut.to_dict() == written.to_dict()


def test_what_is_left_out_is_named():
    assert any("vision tower" in each for each in simulated({"model.left_out": ["vision tower"]}).assumptions)


@pytest.mark.parametrize(
    ("device", "tokens", "heads", "phases", "measured"),
    [
        ("h100", (1, 8192), 64, ["forward"], 1.33),
        ("gb200", (1, 8192), 96, ["forward", "backward"], 4.74),
        ("gb200", (4, 4096), 64, ["forward", "backward"], 5.96),
        ("gb200", (2, 16384), 16, ["forward"], 1.03),
    ],
)
def test_the_delta_rule_takes_its_published_time(device, tokens, heads, phases, measured):
    """The timings are aiconfigurator's and flash-linear-attention's."""
    net = {"key_heads": heads, "value_heads": heads, "key_dim": 128, "value_dim": 128}
    assert milliseconds({"mixers": ["delta-net"], "delta_net": net}, "scan", phases, device, tokens) == close(
        measured, 0.1
    )


@pytest.mark.parametrize(("heads", "measured"), [(96, 3.67), (48, 1.89), (24, 1.05), (12, 0.65)])
def test_kda_takes_its_published_time(heads, measured):
    assert milliseconds({"mixers": ["kda"], "kda": {"heads": heads, "head_dim": 128}}, "scan") == close(
        measured, 0.05
    )


def test_sparse_attention_and_hyper_connections_take_their_published_times():
    mla = {"kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256}
    glm = {"mixers": ["sparse"], "mla": mla, "indexer": {"heads": 32, "head_dim": 128, "top_k": 2048}}
    assert milliseconds(glm, "attention.core") == close(3.82, 0.05)
    assert 0.14 < milliseconds(glm, "indexer.top_k") < 0.39
    for hidden, measured in ((4096, 0.85), (7168, 1.47)):
        assert milliseconds({"hidden": hidden, "hyper_connections": 4}, "hyper") == close(measured, 0.05)


def test_mla_without_rope_does_not_write_its_queries_again():
    rotary, plain = (simulated(ONE_MIXER, {"model.mla": MLA, "model.no_rope": off}) for off in (False, True))
    assert rotary.hbm_bytes["forward"] - plain.hbm_bytes["forward"] == 2 * SEQ * HEADS * (32 + 16) * 2
