"""A Hugging Face config.json as the `model` section."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from sim.formats.huggingface_families import FAMILIES, SAME_AS, SIZE_KEYS, SYNONYMS, Family
from sim.formats.huggingface_numerics import with_numerics
from sim.formats.layer_patterns import dense_layer_keys, window_section
from sim.spec import limits
from sim.spec.errors import ScenarioError, located
from sim.spec.mixers import Mla
from sim.spec.resolve import Document
from sim.spec.units import Count, CountOrZero
from sim.spec.validation import validate

_UNMODELLED_KEYS = {
    r"mamba_|ssm_|state_size|hybrid_override_pattern": "Mamba layers",
    r"linear_(attn|conv|num|key|value)": "linear-attention layers",
    r"index_(topk|n_heads)": "sparse attention",
    r"add_cross_attention|cross_attention_layers|is_encoder_decoder": "cross-attention",
    r"use_bidirectional_attention": "bidirectional attention",
}
_LAYER_TYPES = {"full_attention", "sliding_attention", "chunked_attention"}


class _Config(BaseModel):
    """The keys that shape a model, whatever its family."""

    num_hidden_layers: Annotated[Count, Field(le=limits.LAYERS)]
    hidden_size: Count
    num_attention_heads: Count
    vocab_size: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    intermediate_size: Count | None = None
    intermediate_size_mlp: Count | None = None
    max_position_embeddings: CountOrZero = 0
    num_nextn_predict_layers: CountOrZero = 0
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    qkv_bias: bool = False
    mlp_bias: bool = False
    use_qk_norm: bool = False
    attention_dropout: float = 0
    hidden_dropout: float = 0

    num_experts: CountOrZero = 0
    num_experts_per_tok: CountOrZero | None = None
    moe_intermediate_size: Count | None = None
    n_shared_experts: CountOrZero = 0
    shared_expert_intermediate_size: CountOrZero = 0
    n_group: CountOrZero = 0
    topk_group: CountOrZero = 0
    topk_method: str = ""
    first_k_dense_replace: CountOrZero = 0
    moe_layer_freq: Count = 1
    decoder_sparse_step: CountOrZero = 1
    interleave_moe_layer_step: CountOrZero = 1
    mlp_only_layers: frozenset[int] = frozenset()
    moe_layers: frozenset[int] | None = None
    mlp_layer_types: tuple[str, ...] = ()

    use_sliding_window: bool = True
    sliding_window: CountOrZero = 0
    attention_chunk_size: CountOrZero = 0
    sliding_window_pattern: Count | None = None
    max_window_layers: CountOrZero = 0
    layer_types: tuple[str, ...] = ()
    no_rope_layers: tuple[bool, ...] = ()


def is_config(document: Document) -> bool:
    """Whether a mapping is a Hugging Face config, and not a `model` section."""
    return any(key in document for key in ("model_type", "architectures", "text_config", "num_hidden_layers"))


def model_from_config(document: Document, path: Path) -> Document:
    """The `model` section for a config. `path` names the model and any error."""
    with located(path):
        model = _model(_text_config(document))
    name = path.parent.name if path.stem == "config" else path.stem
    # Only `gated` is true by default, so any other key that is false, zero or absent can be left out.
    return {"name": name} | {key: value for key, value in model.items() if value or key == "gated"}


def _text_config(document: Document) -> Document:
    """A multimodal model's language model; its other towers are left out."""
    nested = document.get("text_config")
    if not isinstance(nested, dict):
        return document
    return {key: document[key] for key in ("model_type", "tie_word_embeddings") if key in document} | nested


def _family_name(written: Document) -> str:
    """The config's key in FAMILIES, by model_type or, without one, by class name."""
    classes = re.findall(r"(\w+?)(?:For|LMHead)", str(written.get("architectures")))
    class_name = classes[0].lower() if classes else ""
    by_class = {name.replace("_", ""): name for name in FAMILIES}
    kind = str(written.get("model_type") or by_class.get(class_name, class_name)).lower()
    for pattern, feature in _UNMODELLED_KEYS.items():
        if found := [key for key, value in written.items() if value and re.match(pattern, str(key))]:
            raise ScenarioError(f"'{kind}' has {feature} ({found[0]}), which stepsim does not model")
    name = SAME_AS.get(kind.removesuffix("_text"), kind.removesuffix("_text"))
    if name not in FAMILIES:
        fault = f"the architecture '{kind}' is not modelled" if kind else "there is no model_type"
        way_out = "for a plain transformer, write its sizes under model:"
        raise ScenarioError(f"{fault}; {way_out} The known types are {', '.join(FAMILIES)}")
    return name


def _model(written: Document) -> Document:
    name = _family_name(written)
    family = FAMILIES[name]
    keys = dict(zip(SIZE_KEYS, family.sizes, strict=True)) | family.defaults
    keys |= {SYNONYMS.get(key, key): value for key, value in written.items()}
    if name == "chatglm" and not written.get("multi_query_attention"):
        keys["num_key_value_heads"] = None
    config = validate(_Config, {key: value for key, value in keys.items() if value is not None})
    _check_layer_lists(config)
    width = config.intermediate_size_mlp or config.intermediate_size or 4 * config.hidden_size
    model = {
        "layers": config.num_hidden_layers,
        "hidden": config.hidden_size,
        "heads": config.num_attention_heads,
        "ffn_hidden": width // 2 if name == "qwen" else width,  # Qwen 1 counts gate and up together
        "vocab": config.vocab_size,
        "tied_embeddings": config.tie_word_embeddings,
        "dropout": config.attention_dropout > 0 or config.hidden_dropout > 0,
        "mtp_layers": config.num_nextn_predict_layers,
        "ffn_bias": config.mlp_bias,
        "position_embeddings": config.max_position_embeddings if "positions" in family.reads else 0,
        "moe": _moe(config) if "experts" in family.reads else None,
        "window": _window(config, name),
    }
    if "mla" in family.reads:
        model["mla"] = {key: keys[key] for key in Mla.model_fields}
    else:
        model |= _attention(config, family) | family.traits
    return with_numerics(model, name, keys)


def _check_layer_lists(config: _Config) -> None:
    if others := set(config.layer_types) - _LAYER_TYPES:
        raise ScenarioError(f"layer_types has '{min(others)}' layers, which stepsim does not model")
    for key in ("layer_types", "mlp_layer_types", "no_rope_layers"):
        if 0 < (count := len(getattr(config, key))) < config.num_hidden_layers:
            raise ScenarioError(
                f"{key} has {count} entries for {config.num_hidden_layers} layers; give one each"
            )


def _attention(config: _Config, family: Family) -> Document:
    biases = family.biased if config.attention_bias else ()
    return {
        "kv_heads": config.num_key_value_heads,
        "head_dim": config.head_dim or config.hidden_size // config.num_attention_heads,
        "qk_norm": config.use_qk_norm,
        "qkv_bias": config.qkv_bias,
    } | dict.fromkeys(biases, True)


def _moe(config: _Config) -> Document | None:
    is_moe = [_has_experts(config, layer) for layer in range(config.num_hidden_layers)]
    if not config.num_experts or not any(is_moe):
        return None
    if not config.num_experts_per_tok:
        raise ScenarioError("num_experts_per_tok is missing; add the number of experts that a token visits")
    width = config.moe_intermediate_size or config.intermediate_size or 0
    moe = {"experts": config.num_experts, "top_k": config.num_experts_per_tok, "expert_hidden": width}
    if shared := config.shared_expert_intermediate_size or config.n_shared_experts * width:
        moe["shared_hidden"] = shared
    if 0 < config.topk_group < config.n_group and config.topk_method != "greedy":
        moe |= {"groups": config.n_group, "top_groups": config.topk_group}
    return moe | dense_layer_keys(is_moe)


def _has_experts(config: _Config, layer: int) -> bool:
    if config.mlp_layer_types:
        return config.mlp_layer_types[layer] == "sparse"
    if config.moe_layers is not None:
        return layer in config.moe_layers
    if layer < config.first_k_dense_replace or layer in config.mlp_only_layers:
        return False
    # DeepSeek counts layers from 0; Qwen and Llama 4 count from 1.
    step = config.decoder_sparse_step * config.interleave_moe_layer_step
    return layer % config.moe_layer_freq == 0 and step > 0 and (layer + 1) % step == 0


def _window(config: _Config, name: str) -> Document | None:
    reads = FAMILIES[name].reads
    is_windowed = [_is_windowed(config, name, layer) for layer in range(config.num_hidden_layers)]
    if "chunks" in reads and config.attention_chunk_size:
        window = window_section(config.attention_chunk_size, is_windowed)
        return window | {"chunked": True} if window else None
    if "window" in reads and config.use_sliding_window and config.sliding_window:
        return window_section(config.sliding_window, is_windowed)
    return None


def _is_windowed(config: _Config, name: str, layer: int) -> bool:
    if config.layer_types:
        return config.layer_types[layer] != "full_attention"
    if config.no_rope_layers:  # despite the name, 1 marks a rotary, chunked layer
        return config.no_rope_layers[layer]
    if config.sliding_window_pattern:
        return (layer + 1) % config.sliding_window_pattern != 0
    if name == "qwen2_moe":
        return layer % 2 == 0 and layer < config.max_window_layers
    return name not in ("qwen2", "qwen3") or layer >= config.max_window_layers
