"""A config's mixers: which layer has which, their sizes, and the attention windows."""

from sim.formats.huggingface_families import Family
from sim.formats.huggingface_keys import Config, refuse, refuse_missing
from sim.formats.layer_patterns import shortest_cycle, window_section
from sim.spec.errors import ScenarioError
from sim.spec.mixers import INDEXED_RATIO
from sim.spec.resolve import Document

_INDEXED_POOLS, _PLAIN_POOLS = "compressed_sparse_attention", "heavily_compressed_attention"
_WINDOWED = ("sliding_attention", "chunked_attention")
# The mixer for each entry of layer_types. The sizes that are given tell which a `linear` one is.
_MIXERS = {
    **dict.fromkeys(("full_attention", "attention", *_WINDOWED), "attention"),
    **dict.fromkeys(("indexed_attention", "deepseek_sparse_attention", "minimax_m3_sparse"), "sparse"),
    **dict.fromkeys((_INDEXED_POOLS, _PLAIN_POOLS), "compressed"),
    **dict.fromkeys(("mlp", "moe"), "none"),
    "linear_attention": "linear",
    "mamba": "mamba",
}
_CONV = {"conv": "linear_conv_kernel_dim"}
# For each linear mixer: its section of `model`, its name in a message, and the config's key for each size.
_LINEAR = {
    "mamba": (
        "mamba",
        "Mamba-2 layers",
        {"heads": "mamba_num_heads", "head_dim": "mamba_head_dim", "groups": "n_groups"}
        | {"state": "ssm_state_size", "conv": "conv_kernel"},
    ),
    "kda": (
        "kda",
        "linear-attention layers (KDA)",
        {"heads": "linear_num_heads", "head_dim": "linear_head_dim"} | _CONV,
    ),
    "delta-net": (
        "delta_net",
        "linear-attention layers (gated delta net)",
        {"key_heads": "linear_num_key_heads", "value_heads": "linear_num_value_heads"}
        | {"key_dim": "linear_key_head_dim", "value_dim": "linear_value_head_dim"}
        | _CONV,
    ),
}


def mixer_keys(config: Config, family: Family) -> Document:
    """The keys of `model` that give each layer its mixer, and size them."""
    if others := set(config.layer_types) - _MIXERS.keys():
        raise refuse(f"'{min(others)}' layers", "layer_types")
    mixers = [_mixer(config, layer) for layer in range(config.num_hidden_layers)]
    keys: Document = {"mixers": shortest_cycle(mixers) if set(mixers) != {"attention"} else None}
    for mixer, (section, feature, sizes) in _LINEAR.items():
        if mixer in mixers:
            keys[section] = config.sizes(feature, **sizes)
        elif _has_sizes(config, mixer) and not config.layer_types:
            refuse_missing(["layer_types"], f"placing its {feature}")
    if "kda" in mixers and config.use_full_rank_gate:
        keys["kda"]["full_rank_gate"] = True
    if "compressed" in mixers:
        return keys | _compressed(config)
    if "sparse" in mixers:
        keys["indexer"] = _indexer(config)
    return keys | _attention(config, family) | {"window": _window(config, family)}


def _mixer(config: Config, layer: int) -> str:
    if config.compress_ratios or config.o_lora_rank:
        return "compressed"
    if config.layer_types:
        mixer = _MIXERS[config.layer_types[layer]]
    elif config.kda_layers is not None:
        mixer = "kda" if layer + 1 in config.kda_layers else "attention"
    elif config.full_attention_interval and (layer + 1) % config.full_attention_interval:
        mixer = "linear"
    else:
        mixer = "sparse" if config.index_topk or config.index_topk_blocks else "attention"
    if mixer == "linear":
        return next((each for each in _LINEAR if _has_sizes(config, each)), "delta-net")
    return "sparse-shared" if mixer == "sparse" and _shares_indexer(config, layer) else mixer


def _has_sizes(config: Config, mixer: str) -> bool:
    return any(getattr(config, key) for ours, key in _LINEAR[mixer][2].items() if ours != "conv")


def _shares_indexer(config: Config, layer: int) -> bool:
    if not config.indexer_types:
        return max(layer + 1 - config.index_skip_topk_offset, 0) % config.index_topk_freq != 0
    if (kind := config.indexer_types[layer]) not in ("full", "shared"):
        raise refuse(f"'{kind}' indexers", "indexer_types")
    return kind == "shared"


def _indexer(config: Config) -> Document:
    heads = {"heads": "index_n_heads", "head_dim": "index_head_dim"}
    if not (config.index_topk_blocks or config.index_block_size):
        return config.sizes("sparse attention", **heads, top_k="index_topk")
    sizes = config.sizes("sparse attention", **heads, top_k="index_topk_blocks", block="index_block_size")
    return sizes | {"top_k": sizes["top_k"] * sizes["block"]}


def _compressed(config: Config) -> Document:
    feature, same = "compressed attention", ("q_lora_rank", "o_lora_rank", "o_groups", "head_dim")
    sizes = config.sizes(feature, **{key: key for key in same})
    refuse_missing(["sliding_window"] * (not config.sliding_window), feature)
    if config.kv_lora_rank or config.num_key_value_heads not in (None, 1):
        raise refuse("compressed attention with more than one key head", "num_key_value_heads")
    ratios = list(config.compress_ratios) or [_ratio(config, kind) for kind in config.layer_types]
    refuse_missing(["compress_ratios"] * (not ratios), feature)
    return {
        "kv_heads": 1,
        "head_dim": sizes.pop("head_dim"),
        "compressed": sizes | {"window": config.sliding_window, "ratios": ratios},
        "indexer": _indexer(config) if INDEXED_RATIO in ratios else None,
    }


def _ratio(config: Config, kind: str) -> int:
    if kind == "sliding_attention":
        return 0
    if kind not in (_INDEXED_POOLS, _PLAIN_POOLS):
        raise refuse(f"'{kind}' layers among compressed ones", "layer_types")
    refuse_missing([f"compress_rates.{kind}"] * (kind not in config.compress_rates), "compressed attention")
    if ((ratio := config.compress_rates[kind]) == INDEXED_RATIO) != (kind == _INDEXED_POOLS):
        raise refuse(f"{kind} over pools of {ratio}", "compress_rates")
    return ratio


def _attention(config: Config, family: Family) -> Document:
    keys = {
        "attention_gate": config.attn_output_gate,
        "no_rope": config.mla_use_nope or config.position_embedding_type == "nope",
    }
    if "mla" in family.reads and (config.kv_lora_rank or config.q_lora_rank):
        same = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
        sizes = config.sizes("latent attention", **{key: key for key in same})
        return keys | {"mla": {"q_lora_rank": config.q_lora_rank} | sizes}
    head_dim = config.head_dim or config.hidden_size // config.num_attention_heads
    if config.v_head_dim not in (None, head_dim) and not family.sizes:
        raise refuse("values of another width than the keys", "v_head_dim")
    return {
        **keys,
        "kv_heads": config.num_key_value_heads,
        "head_dim": head_dim,
        "qk_norm": config.use_qk_norm,
        "qkv_bias": config.qkv_bias,
    } | dict.fromkeys(family.biased if config.attention_bias else (), True)


def _window(config: Config, family: Family) -> Document | None:
    is_windowed = [_is_windowed(config, family, layer) for layer in range(config.num_hidden_layers)]
    full = {
        "full_head_dim": config.global_head_dim,
        "full_kv_heads": config.attention_k_eq_v and config.num_global_key_value_heads,
        "full_keys_as_values": config.attention_k_eq_v,
    }
    more, window = {key: value for key, value in full.items() if value}, None
    if "chunks" in family.reads and config.attention_chunk_size:
        window = window_section(config.attention_chunk_size, is_windowed)
        more["chunked"] = True
    elif "window" in family.reads and config.use_sliding_window and config.sliding_window:
        window = window_section(config.sliding_window, is_windowed)
    elif not family.sizes and config.use_sliding_window and set(config.layer_types) & set(_WINDOWED):
        refuse_missing(["sliding_window"], "its windowed layers")
    if not window and any(full.values()):
        raise ScenarioError("global_head_dim and attention_k_eq_v need layers with a sliding_window")
    return window and window | more


def _is_windowed(config: Config, family: Family, layer: int) -> bool:
    if family.windows == "not the last" and layer == config.num_hidden_layers - 1:
        return False
    if config.layer_types:
        return config.layer_types[layer] in _WINDOWED
    if config.no_rope_layers:  # despite the name, 1 marks a rotary, chunked layer
        return config.no_rope_layers[layer]
    if config.sliding_window_pattern:
        return (layer + 1) % config.sliding_window_pattern != 0
    if family.windows == "early even":
        return layer % 2 == 0 and layer < config.max_window_layers
    return family.windows != "late" or layer >= config.max_window_layers
