import json

import pytest

import sim
from sim.model.stages import Blocks
from sim.spec import presets

JOB = {"cluster": {"device": "h100", "devices": 8}, "training": {"seq_len": 1024, "global_batch": 8}}


@pytest.fixture
def read(tmp_path):
    def read(**config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return sim.load({"model": str(tmp_path)} | JOB).model

    return read


def sizes(layers, hidden, heads, ffn, vocab, **more):
    keys = ("num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "vocab_size")
    return dict(zip(keys, (layers, hidden, heads, ffn, vocab), strict=True)) | more


def parameters(model):
    return Blocks(sim.load({"model": model} | JOB)).count_parameters().total


# The counts of the published checkpoints. Most of these are the library's default sizes.
@pytest.mark.parametrize(
    ("config", "total"),
    [
        ({"model_type": "llama"}, 6_738_415_616),
        ({"model_type": "mistral"}, 7_241_732_096),
        ({"model_type": "mixtral"}, 46_702_792_704),
        ({"model_type": "gemma"}, 8_537_680_896),
        ({"model_type": "gemma2"}, 2_614_341_888),
        ({"model_type": "gpt2"}, 124_439_808),
        ({"model_type": "gpt_neox"}, 20_554_567_680),
        ({"model_type": "glm"}, 9_399_951_360),
        ({"model_type": "kimi_k2"}, 671_026_404_352),
        ({"architectures": ["GPTNeoXForCausalLM"]} | sizes(6, 512, 8, 2048, 50304), 70_426_624),
        (
            sizes(
                24, 896, 14, 4864, 151936, model_type="qwen2", num_key_value_heads=2, tie_word_embeddings=True
            ),
            494_032_768,
        ),
        (sizes(26, 1152, 4, 6912, 262144, model_type="gemma3_text", num_key_value_heads=1), 999_885_952),
    ],
)
def test_parameters_match_the_checkpoint(read, config, total):
    assert parameters(read(**config).model_dump()) == total


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        ("deepseek-v3", 671.0), ("kimi-k2", 1026.4), ("qwen3-235b", 235.1), ("qwen3-30b", 30.5),
        ("mixtral-8x7b", 46.7), ("mixtral-8x22b", 140.6), ("llama-3-8b", 8.0), ("llama-3-70b", 70.6),
        ("llama-3.1-405b", 405.9), ("gpt3-175b", 174.6), ("olmoe-1b-7b", 6.9), ("glm-4.5", 352.8),
        ("qwen3-next-80b", 79.7), ("qwen3.5-397b", 396.3), ("kimi-linear-48b", 49.1), ("kimi-k3", 2779.5),
        ("nemotron-3-nano", 31.6), ("nemotron-3-super", 120.7), ("deepseek-v3.2", 671.9), ("glm-5.2", 743.4),
        ("deepseek-v4-flash", 284.3), ("minimax-m3", 426.2), ("gemma-4-26b", 25.2), ("gpt-oss-120b", 116.8),
    ],
)  # fmt: skip
def test_presets_have_their_published_size(name, billions):
    assert name in presets.names("model")
    assert round(parameters(name) / 1e9, 1) == billions


def test_llama4_interleaves_experts_and_chunks(read):
    text = {
        "model_type": "llama4_text",
        "interleave_moe_layer_step": 2,
        "num_local_experts": 128,
        "no_rope_layers": [],
    }
    model = read(model_type="llama4", text_config=text)
    assert model.moe_layers == list(range(1, 48, 2))
    assert (model.ffn_hidden, model.moe.expert_hidden, model.moe.shared_hidden) == (16384, 8192, 8192)
    assert (model.window.size, model.window.full_every, model.window.chunked) == (8192, 4, True)


@pytest.mark.parametrize(
    ("config", "windowed"),
    [
        ({"model_type": "mistral"}, [0, 1, 2, 3, 4, 5]),
        ({"model_type": "mistral", "sliding_window": None}, []),
        ({"model_type": "qwen2", "sliding_window": 512, "max_window_layers": 4}, []),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 4}, [4, 5]),
        ({"model_type": "gpt_oss"}, [0, 2, 4]),
        ({"model_type": "gemma3", "text_config": {"num_hidden_layers": 6}}, [0, 1, 2, 3, 4]),
        ({"model_type": "gemma2", "layer_types": ["full_attention", "sliding_attention"] * 3}, [1, 3, 5]),
    ],
)
def test_windows(read, config, windowed):
    model = read(num_hidden_layers=6, **config)
    assert [layer for layer in range(6) if model.is_windowed(layer)] == windowed


@pytest.mark.parametrize(
    ("config", "moe_layers"),
    [
        ({"model_type": "qwen3_moe", "decoder_sparse_step": 2, "mlp_only_layers": [3]}, [1, 5]),
        ({"model_type": "deepseek_v3", "first_k_dense_replace": 1, "moe_layer_freq": 2}, [2, 4]),
    ],
)
def test_each_family_counts_its_expert_layers_its_own_way(read, config, moe_layers):
    assert read(num_hidden_layers=6, **config).moe_layers == moe_layers


def test_the_router_rotary_and_norm_settings_are_kept(read):
    yarn = {"type": "yarn", "factor": 32.0, "beta_fast": 1.0, "original_max_position_embeddings": 4096}
    model = read(model_type="kimi_k2", rope_theta=5e4, rope_scaling=yarn, routed_scaling_factor=2.827)
    moe, rope = model.moe, model.rope
    assert (moe.score_function, moe.expert_bias, moe.scaling_factor) == ("sigmoid", True, 2.827)
    assert (rope.theta, rope.scaling, rope.factor, rope.beta_fast) == (5e4, "yarn", 32, 1)
    assert (rope.original_positions, model.norm_epsilon) == (4096, 1e-6)


@pytest.mark.parametrize(
    ("config", "rope"),
    [
        ({"model_type": "mixtral"}, (1e6, 1, "none")),
        ({"model_type": "gpt_neox", "rotary_emb_base": 500}, (500, 0.25, "none")),
        (
            {"model_type": "llama", "rope_parameters": {"rope_theta": 5e5, "rope_type": "default"}},
            (5e5, 1, "none"),
        ),
        (
            {
                "model_type": "gemma3",
                "rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 8}},
            },
            (1e6, 1, "linear"),
        ),
    ],
)
def test_each_spelling_of_the_rotary_settings(read, config, rope):
    found = read(**config).rope
    assert (found.theta, found.percent, found.scaling) == rope


def test_a_null_takes_the_familys_default(read):
    assert read(model_type="deepseek_v3", scoring_func=None).moe.score_function == "sigmoid"


@pytest.mark.parametrize(
    ("rope", "message"),
    [({"scaling": "yarn"}, "needs a factor"), ({"beta_fast": 1}, "belongs to scaling: yarn")],
)
def test_rotary_keys_must_suit_their_scaling(rope, message):
    with pytest.raises(sim.ScenarioError, match=message):
        sim.load({"model": "llama-3-8b"} | JOB, {"model.rope": rope})


def test_only_some_families_normalise_the_chosen_weights(read):
    assert read(model_type="mixtral").moe.normalize_top_k
    assert not read(model_type="qwen3_moe").moe.normalize_top_k
    assert read(model_type="qwen3_moe", norm_topk_prob=True).moe.normalize_top_k


def test_what_no_key_describes_is_named(read):
    model = read(model_type="llama", hidden_act="relu", rope_scaling={"type": "dynamic", "factor": 2})
    assert model.other_features == ("dynamic rotary scaling", "the activation relu")


def test_greedy_routing_has_no_group_limit(read):
    config = {"model_type": "deepseek_v2", "num_experts_per_tok": 6, "n_group": 8, "topk_group": 3}
    assert read(**config).moe.groups is None
    assert read(**config, topk_method="group_limited_greedy").moe.top_groups == 3


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "jamba", "mamba_d_state": 16}, "num_hidden_layers, hidden_size, .*: missing"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 32}, "missing, .* linear-attention"),
        ({"model_type": "qwen3", "layer_types": ["hyena"] * 32}, "'hyena' layers"),
        ({"model_type": "qwen3", "layer_types": ["full_attention"]}, "1 entries for 32 layers"),
        ({"model_type": "deepseek_v3", "index_topk": 2048}, "index_n_heads, index_head_dim: missing"),
        ({"model_type": "llama", "num_hidden_layers": 10**9}, "num_hidden_layers: .* past the limit"),
        ({"model_type": "llama", "hidden_size": "wide"}, "hidden_size: 'wide'"),
    ],
)
def test_refusals_name_their_cause(read, config, message):
    with pytest.raises(sim.ScenarioError, match=message):
        read(**config)


def test_a_config_is_a_base_but_no_scenario(tmp_path):
    path = tmp_path / "config.json"
    path.write_bytes(b'\xef\xbb\xbf{\r\n\t"model_type": "llama"\r\n}\r\n')
    model = sim.load({"model": {"base": str(path), "layers": 2}} | JOB).model
    assert (model.layers, model.hidden, model.name) == (2, 4096, tmp_path.name)
    with pytest.raises(sim.ScenarioError, match="is a model, not a scenario"):
        sim.load(path)
