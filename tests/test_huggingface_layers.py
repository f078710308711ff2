"""Configs of the newer families and of unknown types: what is read from their keys, and what is refused."""

from pathlib import Path

import pytest
from small_configs import BLOCKS, CONFIGS, GROUPED, JOB, gemm_flops

import sim
from sim.formats.huggingface import model_from_config
from sim.formats.layer_patterns import shortest_cycle
from sim.model.stages import Blocks

# Parameters and forward FLOPs, as benchmarks/transformers_flops.py measured them on transformers 5.27.1.
MEASURED = {
    "llama": (672_896, 161_480_704),
    "qwen3_moe": (1_562_112, 162_529_280),
    "gpt_oss": (2_759_856, 238_026_752),
    "deepseek_v3": (1_424_032, 183_762_944),
    "minimax_m2": (2_742_528, 238_026_752),
    "qwen3_next": (1_777_904, 216_924_160),
    "qwen3_5": (716_528, 171_704_320),
    "qwen3_5_moe": (1_777_904, 216_924_160),
    "kimi_linear": (1_404_844, 177_995_776),
    "nemotron_h": (528_472, 86_507_520),
    "nemotron_h, latent": (417_880, 81_788_928),
    "deepseek_v32": (1_483_680, 198_967_296),
    "glm_moe_dsa": (1_453_856, 191_365_120),
    "deepseek_v4": (1_915_565, 250_347_520),
    "minimax_m3": (2_433_824, 272_367_616),
    "gemma4": (1_819_232, 238_026_752),
}
NEW = GROUPED | {"model_type": "brand_new"}
NEMOTRON = CONFIGS["nemotron_h"]


def load(config):
    return sim.load({"model": model_from_config(config, Path("small"))} | JOB)


def read(config):
    return load(config).model


def parameters(config):
    return Blocks(load(config)).count_parameters().total


def without(config, *keys):
    return {key: value for key, value in config.items() if key not in keys}


@pytest.mark.parametrize("family", CONFIGS)
def test_parameters_and_gemm_flops_are_those_of_transformers(family):
    total, flops = MEASURED[family]
    # At a width of 128, the vectors that we leave out weigh far more than in a real model.
    assert parameters(CONFIGS[family]) == pytest.approx(total, rel=0.002)
    assert gemm_flops(CONFIGS[family]) == pytest.approx(flops, rel=0.003)


@pytest.mark.parametrize("model_type", ["minimax_m2", "brand_new"])
def test_a_plain_moe_loads_whatever_its_type(model_type):
    config = {
        "model_type": model_type, "num_hidden_layers": 62, "hidden_size": 3072, "num_attention_heads": 48,
        "num_key_value_heads": 8, "head_dim": 128, "intermediate_size": 1536, "num_local_experts": 256,
        "num_experts_per_tok": 8, "vocab_size": 200064, "use_qk_norm": True, "tie_word_embeddings": False,
    }  # fmt: skip
    attention, norms = 3072 * 128 * 2 * (48 + 8), 2 * 3072 + 2 * 128
    layer = attention + norms + 256 * 3072 * (3 * 1536 + 1)
    assert parameters(config) == 62 * layer + 2 * 200064 * 3072 + 3072


@pytest.mark.parametrize("family", ["llama", "deepseek_v3", "kimi_linear", "glm_moe_dsa", "deepseek_v4"])
def test_a_new_name_changes_no_size(family):
    config = CONFIGS[family]
    assert parameters(config | {"model_type": "brand_new"}) == parameters(config)


@pytest.mark.parametrize(
    ("keys", "gated", "norm"),
    [
        ({"hidden_act": "SiLU"}, True, "rms"),
        ({"hidden_act": "gelu", "rms_norm_eps": 1e-6}, True, "rms"),
        ({"hidden_act": "gelu", "layer_norm_eps": 1e-5}, False, "layer"),
        ({"hidden_act": "relu2", "rms_norm_eps": 1e-6}, False, "rms"),
    ],
)
def test_an_unknown_type_has_the_gate_that_its_activation_implies(keys, gated, norm):
    model = read(NEW | keys)
    assert (model.gated, model.norm) == (gated, norm)


def test_an_unknown_type_keeps_its_window_and_names_its_scalars():
    model = read(NEW | {"sliding_window": 32, "sliding_window_pattern": "LLLG", "residual_multiplier": 0.2})
    assert (model.window.size, model.window.full_every) == (32, 4)
    assert "its residual_multiplier" in model.other_features


def test_the_settings_of_generation_say_nothing_of_the_model():
    settings = {"no_repeat_ngram_size": 3, "top_k": 50, "max_length": 20, "output_hidden_states": True}
    assert read(NEW | settings | {"_attn_implementation": "sdpa", "num_kv_shared_layers": 0}) == read(NEW)


@pytest.mark.parametrize(
    ("config", "other"),
    [
        (NEMOTRON, {"layers_block_type": ["mamba", "moe", "attention", "mlp"]}),
        (NEMOTRON, {"layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"]}),
        (CONFIGS["qwen3_5"], {"layer_types": ["linear_attention"] * 3 + ["full_attention"]}),
        (CONFIGS["glm_moe_dsa"], {"indexer_types": ["full", "shared"] * 2}),
        (CONFIGS["glm_moe_dsa"], {"index_topk_freq": 2, "index_skip_topk_offset": 1}),
        (
            CONFIGS["deepseek_v4"],
            {
                "layer_types": [
                    "sliding_attention",
                    "compressed_sparse_attention",
                    "heavily_compressed_attention",
                    "compressed_sparse_attention",
                ],
                "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128},
            },
        ),
    ],
)
def test_each_form_of_a_layer_pattern_gives_the_same_model(config, other):
    patterns = ("hybrid_override_pattern", "full_attention_interval", "index_topk_pattern", "compress_ratios")
    assert read(without(config, *patterns) | other) == read(config)


def test_gemmas_global_sizes_may_be_given_by_layer():
    config, sizes = CONFIGS["gemma4"], {"head_dim": 64, "num_key_value_heads": 1}
    saved = without(config, "global_head_dim", "num_global_key_value_heads")
    assert read(saved | {"per_layer_config": {"01": sizes, "03": sizes}}) == read(config)


def test_a_nemotron_layer_is_a_mixer_or_an_ffn():
    mtp = {
        "hybrid_override_pattern": "M-*E",
        "num_nextn_predict_layers": 1,
        "mtp_hybrid_override_pattern": "*E",
    }
    model = read(without(NEMOTRON, "num_hidden_layers") | mtp)
    kinds = [("mamba", "none"), ("none", "mlp"), ("attention", "none"), ("none", "moe"), ("attention", "moe")]
    assert [model.layer_spec(layer)[:2] for layer in range(5)] == kinds
    assert not model.rotary


def test_minimax_chooses_blocks_and_kimi_counts_layers_from_one():
    minimax = read(CONFIGS["minimax_m3"])
    assert (minimax.indexer.top_k, minimax.indexer.block) == (2 * 8, 8)
    assert minimax.mixers == ("attention", "sparse", "sparse", "sparse")
    off = CONFIGS["minimax_m3"] | {"sparse_attention_config": BLOCKS | {"use_sparse_attention": False}}
    assert read(off).indexer is None
    assert read(CONFIGS["kimi_linear"]).mixers == ("kda", "kda", "attention", "kda")


def test_kimi_k3_adds_gates_latent_experts_and_attention_residuals():
    text = CONFIGS["kimi_linear"] | {"mla_use_output_gate": True, "attn_res_block_size": 2}
    text |= {"routed_expert_hidden_size": 64}
    text["linear_attn_config"] = text["linear_attn_config"] | {"use_full_rank_gate": True}
    model = read({"model_type": "kimi_k3", "text_config": text})
    assert model.attention_gate and model.kda.full_rank_gate
    assert (model.attention_residual_block, model.moe.latent) == (2, 64)


@pytest.mark.parametrize(
    ("outer", "text"),
    [
        ("minimax_m3_vl", without(CONFIGS["minimax_m3"], "model_type")),
        ("kimi_k25", CONFIGS["deepseek_v3"] | {"model_type": "kimi_k2"}),
        ("qwen3_5", CONFIGS["qwen3_5"] | {"mamba_ssm_dtype": "float32"}),
        ("gemma4", CONFIGS["gemma4"] | {"use_bidirectional_attention": "vision"}),
        ("qwen3_vl", GROUPED | {"model_type": "qwen3_vl_text"}),
    ],
)
def test_a_tower_is_left_out_and_named_in_the_result(outer, text):
    config = {"model_type": outer, "text_config": text, "vision_config": {"depth": 24}, "audio_config": None}
    assert parameters(config) == parameters({"model_type": outer} | text)
    assert read(config).left_out == ("the vision tower",)
    assert any("the vision tower" in line for line in sim.simulate(load(config)).to_dict()["assumptions"])


def test_mtp_modules_beyond_the_stated_layers_are_named():
    modules = CONFIGS["minimax_m3"] | {"num_mtp_modules": 3}
    assert (read(modules).mtp_layers, read(modules | {"use_mtp": False}).mtp_layers) == (3, 0)
    model = read(modules | {"num_nextn_predict_layers": 1})
    assert (model.mtp_layers, model.left_out) == (1, ("2 of the 3 MTP modules",))


CUT = {"num_hidden_layers": 4, "hidden_size": 2048, "num_attention_heads": 16}
LINEAR = {"layer_types": ["linear_attention"] * 3 + ["full_attention"], "linear_num_key_heads": 16}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            CUT | LINEAR | {"model_type": "qwen3_5_text", "mamba_ssm_dtype": "float32"},
            "linear_num_value_heads, .*: missing, but needed for linear-attention layers",
        ),
        (
            CUT | {"model_type": "gemma4_text", "use_bidirectional_attention": "vision"},
            ": num_key_value_heads, .*vocab_size: missing",
        ),
        (without(NEW, "hidden_size"), "hidden_size: missing"),
        (without(NEW, "vocab_size"), "vocab_size: missing"),
        (without(NEW, "intermediate_size"), "intermediate_size: missing"),
        (NEW | {"num_experts": 8}, "num_experts_per_tok: missing"),
        (NEW | {"num_experts_per_tok": 2}, "num_experts: missing"),
        (NEW | {"q_lora_rank": 64}, "kv_lora_rank, .*: missing"),
        (NEW | {"layer_types": ["sliding_attention"] * 4}, "sliding_window: missing"),
        (NEW | {"mamba_d_state": 16}, "layer_types: missing, .* Mamba-2"),
        (without(NEMOTRON, "ssm_state_size"), "ssm_state_size: missing"),
        (without(CONFIGS["deepseek_v32"], "index_topk"), "index_topk: missing"),
        (without(CONFIGS["deepseek_v4"], "compress_ratios"), "compress_ratios: missing"),
        (NEW | {"mamba_d_state": 16, "mamba_dt_rank": 256}, "Mamba-1 layers"),
        (NEW | {"zero_expert_num": 128, "ngram_vocab_size_ratio": 78}, "zero-computation experts and n-gram"),
        (CONFIGS["deepseek_v4"] | {"engram_num_embeddings": [9, 9]}, "n-gram tables"),
        (CONFIGS["gemma4"] | {"hidden_size_per_layer_input": 256}, "per-layer input embeddings"),
        (CONFIGS["gemma4"] | {"num_kv_shared_layers": 2}, "share keys and values"),
        (CONFIGS["gemma4"] | {"use_bidirectional_attention": "all"}, "bidirectional attention"),
        (NEW | {"architectures": ["NewForMaskedLM"]}, "bidirectional attention"),
        (NEW | {"type_vocab_size": 2}, "an encoder's"),
        (NEW | {"is_encoder_decoder": True}, "an encoder and a decoder"),
        (NEW | {"v_head_dim": 16}, "values of another width"),
        (NEW | {"per_layer_config": {"1": {"intermediate_size": 8}}}, "differ from layer to layer"),
        (NEMOTRON | {"num_nextn_predict_layers": 1, "mtp_hybrid_override_pattern": "ME"}, "MTP layers"),
        (NEW | {"null_expert_count": 4}, "null_expert_count says something of its experts"),
        (NEW | {"attention_dilation": 2}, "attention_dilation says something of its attention"),
        (NEW | {"num_recurrences": 3}, "num_recurrences says something of a recurrence"),
        (NEW | {"gated_norm_rank": 16}, "gated_norm_rank says something"),
    ],
)  # fmt: skip
def test_a_refusal_names_the_real_feature_or_the_missing_key(config, message):
    with pytest.raises(sim.ScenarioError, match=message):
        load(config)


@pytest.mark.parametrize(("choices", "cycle"), [("aaa", "a"), ("aabaaba", "aab"), ("aba", "aba"), ("a", "a")])
def test_a_pattern_is_shortened_only_if_it_repeats(choices, cycle):
    assert shortest_cycle(choices) == list(cycle)


@pytest.mark.parametrize(
    "name",
    [
        "qwen3-next-80b", "kimi-linear-48b", "kimi-k3", "nemotron-3-nano", "nemotron-3-super",
        "deepseek-v3.2", "deepseek-v4-flash", "minimax-m3", "gemma-4-26b",
    ],
)  # fmt: skip
def test_a_ready_scenario_fits(name):
    assert sim.simulate(sim.load(name)).to_dict()["memory"]["fits"]
