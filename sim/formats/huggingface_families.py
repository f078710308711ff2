"""The model families that are read, with the values that transformers 5.27 gives to absent keys."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Family:
    """One model_type: the defaults of its config, and what its architecture implies."""

    sizes: tuple[int, int, int, int | None, int | None, int]  # defaults of SIZE_KEYS
    defaults: dict[str, Any] = field(default_factory=dict)  # of other config keys
    traits: dict[str, Any] = field(default_factory=dict)  # model keys that no config states
    reads: tuple[str, ...] = ()  # the features that its configs can switch on
    biased: tuple[str, ...] = ("qkv_bias", "output_bias")  # what attention_bias means


SIZE_KEYS = (
    "num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads",
    "intermediate_size", "vocab_size",
)  # fmt: skip

_GPT = {"gated": False, "norm": "layer", "ffn_bias": True}
_GEMMA = {"head_dim": 256, "tie_word_embeddings": True}
_GLM = {"head_dim": 128, "attention_bias": True}
_QWEN_WINDOW = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28}
_MLA = {
    "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}  # fmt: skip


def _experts(count: int, top_k: int | None, width: int | None = None, **more: object) -> dict[str, Any]:
    return {"num_experts": count, "num_experts_per_tok": top_k, "moe_intermediate_size": width} | more


FAMILIES = {
    "llama": Family((32, 4096, 32, None, 11008, 32000)),
    "llama4": Family(
        (48, 5120, 40, 8, 8192, 202048),
        _experts(16, 1, head_dim=128, n_shared_experts=1, intermediate_size_mlp=16384, use_qk_norm=True)
        | {"attention_chunk_size": 8192, "sliding_window_pattern": 4},
        reads=("experts", "chunks"),
    ),
    "mistral": Family(
        (32, 4096, 32, 8, 14336, 32000), {"sliding_window": 4096}, reads=("window",), biased=()
    ),
    "ministral3": Family((34, 4096, 32, 8, 14336, 131072), {"head_dim": 128}, reads=("window",), biased=()),
    "mixtral": Family(
        (32, 4096, 32, 8, 14336, 32000), _experts(8, 2), reads=("experts", "window"), biased=()
    ),
    "qwen": Family((32, 4096, 32, None, 22016, 151936), traits={"qkv_bias": True}, biased=()),
    "qwen2": Family((32, 4096, 32, 32, 22016, 151936), _QWEN_WINDOW, {"qkv_bias": True}, ("window",), ()),
    "qwen2_moe": Family(
        (24, 2048, 16, 16, 5632, 151936),
        _experts(60, 4, 1408, shared_expert_intermediate_size=5632, qkv_bias=True) | _QWEN_WINDOW,
        reads=("experts", "window"),
        biased=(),
    ),
    "qwen3": Family(
        (32, 4096, 32, 32, 22016, 151936), _QWEN_WINDOW | {"head_dim": 128}, {"qk_norm": True}, ("window",)
    ),
    "qwen3_moe": Family(
        (24, 2048, 32, 4, 6144, 151936),
        _experts(128, 8, 768) | _QWEN_WINDOW,
        {"qk_norm": True},
        ("experts", "window"),
    ),
    "deepseek": Family((30, 4096, 32, 32, 11008, 102400), reads=("experts",)),
    "deepseek_v2": Family(
        (32, 4096, 32, None, 11008, 102400),
        _experts(64, None, 1407, n_shared_experts=2, topk_method="greedy") | _MLA,
        reads=("experts", "mla"),
    ),
    "deepseek_v3": Family(
        (61, 7168, 128, 128, 18432, 129280),
        _experts(256, 8, 2048, n_shared_experts=1, first_k_dense_replace=3, n_group=8, topk_group=4) | _MLA,
        reads=("experts", "mla"),
    ),
    "chatglm": Family((28, 4096, 32, None, 13696, 65024), {"head_dim": 128}, biased=()),
    "glm": Family((40, 4096, 32, 2, 13696, 151552), _GLM, biased=("qkv_bias",)),
    "glm4": Family((40, 4096, 32, 2, 13696, 151552), _GLM, {"norms_per_layer": 4}, biased=("qkv_bias",)),
    "glm4_moe": Family(
        (46, 4096, 96, 8, 10944, 151552),
        _experts(128, 8, 1408, n_shared_experts=1, first_k_dense_replace=1),
        reads=("experts",),
        biased=("qkv_bias",),
    ),
    "glm4_moe_lite": Family(
        (47, 2048, 20, 20, 10240, 154880),
        _experts(64, 4, 1536, n_shared_experts=1, first_k_dense_replace=1)
        | _MLA
        | {"q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256},
        reads=("experts", "mla"),
    ),
    "gpt_oss": Family(
        (36, 2880, 64, 8, 2880, 201088),
        _experts(128, 4, head_dim=64, attention_bias=True, sliding_window=128, sliding_window_pattern=2),
        {"ffn_bias": True},
        ("experts", "window"),
    ),
    "olmoe": Family((16, 2048, 16, None, 2048, 50304), _experts(64, 8), {"qk_norm": True}, ("experts",)),
    "gemma": Family((28, 3072, 16, 16, 24576, 256000), _GEMMA),
    "gemma2": Family(
        (26, 2304, 8, 4, 9216, 256000),
        _GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2},
        {"norms_per_layer": 4},
        ("window",),
    ),
    "gemma3": Family(
        (26, 2304, 8, 4, 9216, 262208),
        _GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 6},
        {"norms_per_layer": 4, "qk_norm": True},
        ("window",),
    ),
    "gpt2": Family(
        (12, 768, 12, None, None, 50257),
        {"tie_word_embeddings": True, "attention_bias": True, "max_position_embeddings": 1024}
        | {"hidden_dropout": 0.1, "attention_dropout": 0.1},
        _GPT,
        ("positions",),
    ),
    "gpt_neox": Family((44, 6144, 64, None, 24576, 50432), {"attention_bias": True}, _GPT),
}

# Other model types whose language model is one of the above.
SAME_AS = {
    "ministral": "mistral",
    "kimi_k2": "deepseek_v3",
    "qwen2_vl": "qwen2",
    "qwen2_5_vl": "qwen2",
    "qwen3_vl": "qwen3",
    "qwen3_vl_moe": "qwen3_moe",
    "glm4v": "glm4",
    "glm4v_moe": "glm4_moe",
}

# Other names of the keys that are read.
SYNONYMS = {
    "n_layer": "num_hidden_layers",
    "num_layers": "num_hidden_layers",
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_inner": "intermediate_size",
    "ffn_hidden_size": "intermediate_size",
    "n_positions": "max_position_embeddings",
    "padded_vocab_size": "vocab_size",
    "kv_channels": "head_dim",
    "multi_query_group_num": "num_key_value_heads",
    "add_qkv_bias": "qkv_bias",
    "resid_pdrop": "hidden_dropout",
    "attn_pdrop": "attention_dropout",
    "num_local_experts": "num_experts",
    "n_routed_experts": "num_experts",
    "num_mtp_layers": "num_nextn_predict_layers",
    "_sliding_window_pattern": "sliding_window_pattern",
    "no_rope_layer_interval": "sliding_window_pattern",
    "layer_norm_epsilon": "rms_norm_eps",
    "layernorm_epsilon": "rms_norm_eps",
    "layer_norm_eps": "rms_norm_eps",
    "rotary_emb_base": "rope_theta",
    "rotary_pct": "partial_rotary_factor",
    "aux_loss_alpha": "router_aux_loss_coef",
}
