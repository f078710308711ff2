"""What a model_type implies beyond its keys, and the values that transformers 5.27 gives to absent ones."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    """One model_type: the defaults of its config, and what its architecture implies."""

    sizes: tuple[int | None, ...] = ()  # defaults of SIZE_KEYS; without them, the config must give its sizes
    defaults: dict[str, Any] = field(default_factory=dict)  # of other config keys
    traits: dict[str, Any] = field(default_factory=dict)  # model keys that no config states
    reads: tuple[str, ...] = ()  # the features that its configs can switch on
    biased: tuple[str, ...] = ("qkv_bias", "output_bias")  # what attention_bias means
    needs: tuple[str, ...] = ()  # keys whose absence would read as another model
    windows: Literal["all", "late", "early even", "not the last"] = "all"  # the layers that may have one
    widths_counted: int = 1  # in intermediate_size; 2 where it is that of gate and up together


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
_ANY = ("experts", "window", "chunks", "mla")
_HEADS = ("num_key_value_heads", "head_dim")
_ROUTED = ("num_experts", "moe_intermediate_size")
_QWEN_HYBRID = Family(
    (),
    {"full_attention_interval": 4, "attn_output_gate": True},
    {"qk_norm": True},
    ("experts",),
    needs=_HEADS,
)
_QWEN_HYBRID_MOE = replace(_QWEN_HYBRID, needs=(*_HEADS, *_ROUTED, "shared_expert_intermediate_size"))
_SPARSE_MLA = Family(
    defaults={"n_shared_experts": 1, "first_k_dense_replace": 3},
    reads=("experts", "mla"),
    needs=(*_ROUTED, "q_lora_rank", "index_topk"),
)
UNKNOWN = Family(reads=_ANY, windows="late")  # a type that is read by its keys alone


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
    "qwen": Family(
        (32, 4096, 32, None, 22016, 151936), traits={"qkv_bias": True}, biased=(), widths_counted=2
    ),
    "qwen2": Family(
        (32, 4096, 32, 32, 22016, 151936), _QWEN_WINDOW, {"qkv_bias": True}, ("window",), (), windows="late"
    ),
    "qwen2_moe": Family(
        (24, 2048, 16, 16, 5632, 151936),
        _experts(60, 4, 1408, shared_expert_intermediate_size=5632, qkv_bias=True) | _QWEN_WINDOW,
        reads=("experts", "window"),
        biased=(),
        windows="early even",
    ),
    "qwen3": Family(
        (32, 4096, 32, 32, 22016, 151936),
        _QWEN_WINDOW | {"head_dim": 128},
        {"qk_norm": True},
        ("window",),
        windows="late",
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
    "qwen3_next": _QWEN_HYBRID_MOE,
    "qwen3_5": _QWEN_HYBRID,
    "qwen3_5_moe": _QWEN_HYBRID_MOE,
    "kimi_linear": Family(
        defaults={"n_shared_experts": 1, "first_k_dense_replace": 1, "mla_use_nope": True},
        reads=("experts", "mla"),
        needs=(*_ROUTED, "kv_lora_rank", "linear_num_heads"),
    ),
    "nemotron_h": Family(
        traits={"gated": False, "no_rope": True},
        reads=("experts",),
        biased=(),
        needs=(*_HEADS, "layer_types"),
    ),
    "deepseek_v32": replace(_SPARSE_MLA, defaults=_SPARSE_MLA.defaults | {"n_group": 8, "topk_group": 4}),
    "glm_moe_dsa": _SPARSE_MLA,
    "deepseek_v4": Family(
        defaults={"n_shared_experts": 1}, reads=("experts",), needs=(*_ROUTED, "o_lora_rank", "hc_mult")
    ),
    "minimax_m2": Family(traits={"qk_norm": True}, reads=("experts",), needs=(*_HEADS, "num_experts")),
    "minimax_m3": Family(
        traits={"qk_norm": True},
        reads=("experts",),
        needs=(*_HEADS, "num_experts", "intermediate_size_mlp", "shared_expert_intermediate_size"),
    ),
    "bitnet": replace(UNKNOWN, traits={"gated": True}),
    "beam": replace(UNKNOWN, traits={"attention_gate": True}),
    "minicpm5_moe": replace(UNKNOWN, traits={"attention_gate": True}),
    "gemma4": Family(
        defaults={"tie_word_embeddings": True, "sliding_window_pattern": 6, "enable_moe_block": False},
        traits={"norms_per_layer": 4, "qk_norm": True},
        reads=("experts", "window"),
        needs=(*_HEADS, "intermediate_size", "sliding_window", "global_head_dim"),
        windows="not the last",
    ),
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
    "kimi_k3": "kimi_linear",
    "minimax_m3_vl": "minimax_m3",
    "gemma4_unified": "gemma4",
}
