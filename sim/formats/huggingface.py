"""A Hugging Face config.json as the `model` section."""

import re
from pathlib import Path

from sim.formats.huggingface_families import FAMILIES, SAME_AS, SIZE_KEYS, UNKNOWN, Family
from sim.formats.huggingface_ffns import ffn_keys
from sim.formats.huggingface_keys import Config, refuse_missing
from sim.formats.huggingface_mixers import mixer_keys
from sim.formats.huggingface_numerics import NUMERIC_KEYS, with_numerics
from sim.formats.huggingface_refusals import refuse_features, unread_features
from sim.formats.huggingface_spellings import usual_keys
from sim.spec.errors import ScenarioError, located
from sim.spec.resolve import Document
from sim.spec.validation import validate

_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
_TOWERS = {
    r"(vision|visual|vit)(_\w+)?_config|visual|(mm_)?vision_tower": "the vision tower",
    r"(audio|speech|sound)(_\w+)?_config|audio_processor": "the audio tower",
}
_LAYER_LISTS = ("layer_types", "mlp_layer_types", "no_rope_layers", "indexer_types", "compress_ratios")


def is_config(document: Document) -> bool:
    """Whether a mapping is a Hugging Face config, and not a `model` section."""
    return any(key in document for key in ("model_type", "architectures", "text_config", "num_hidden_layers"))


def model_from_config(document: Document, path: Path) -> Document:
    """The `model` section for a config. `path` names the model and any error."""
    with located(path):
        model = _model(_text_config(document))
    model["left_out"] = _towers(document) + model["left_out"]
    name = path.parent.name if path.stem == "config" else path.stem
    # Only `gated` is true by default, so any other key that is false, zero or absent can be left out.
    return {"name": name} | {key: value for key, value in model.items() if value or key == "gated"}


def _text_config(document: Document) -> Document:
    """A multimodal model's language model."""
    nested = next((document[key] for key in _TEXT_SECTIONS if isinstance(document.get(key), dict)), None)
    if nested is None:
        return document
    inherited = ("model_type", "tie_word_embeddings", "is_encoder_decoder")
    return {key: document[key] for key in inherited if key in document} | dict(nested)


def _towers(document: Document) -> list[str]:
    given = [str(key) for key, value in document.items() if value or value == {}]
    return [tower for pattern, tower in _TOWERS.items() if any(re.fullmatch(pattern, key) for key in given)]


def _type_name(written: Document) -> str:
    """The config's model_type or, without one, its class's name; as FAMILIES spells it, if it is there."""
    classes = re.findall(r"(\w+?)(?:For|LMHead)", str(written.get("architectures")))
    class_name = classes[0].lower().replace("_", "") if classes else ""
    by_class = {name.replace("_", ""): name for name in FAMILIES}
    kind = str(written.get("model_type") or by_class.get(class_name, class_name)).lower()
    return SAME_AS.get(kind.removesuffix("_text"), kind.removesuffix("_text"))


def _model(written: Document) -> Document:
    refuse_features(written)
    name = _type_name(written)
    family = FAMILIES.get(name, UNKNOWN)
    keys = dict(zip(SIZE_KEYS, family.sizes, strict=False)) | family.defaults | usual_keys(written)
    if name == "chatglm" and not written.get("multi_query_attention"):
        keys["num_key_value_heads"] = None
    # The classes of the older families ignore a key that they do not know, so it says nothing of the model.
    unread = [] if family.sizes else unread_features(keys, Config.model_fields.keys() | NUMERIC_KEYS)
    config = _config(keys)
    model = mixer_keys(config, family)
    refuse_missing(
        [key for key in (*family.needs, "vocab_size") if keys.get(key) is None], name or "any model"
    )
    model |= ffn_keys(config, family) | _trunk(config, family) | family.traits
    if family is not UNKNOWN:
        return with_numerics(model, name, keys, [])
    features = [*(f"its {key}" for key in unread), "whatever its class does that no key states"]
    return with_numerics(model | _implied_traits(written, keys), name, keys, features)


def _config(keys: Document) -> Config:
    given = {key: value for key, value in keys.items() if value is not None}
    if isinstance(types := given.get("layer_types"), list) and types:  # Nemotron may give only the list
        given.setdefault("num_hidden_layers", len(types))
    required = [key for key, field in Config.model_fields.items() if field.is_required()]
    refuse_missing([key for key in required if key not in given], "any transformer")
    config = validate(Config, given)
    for key in _LAYER_LISTS:
        if 0 < (count := len(getattr(config, key))) < config.num_hidden_layers:
            raise ScenarioError(
                f"{key} has {count} entries for {config.num_hidden_layers} layers; give one each"
            )
    return config


def _trunk(config: Config, family: Family) -> Document:
    """What belongs to no mixer or FFN."""
    modules = config.num_mtp_modules * config.use_mtp
    mtp = modules if config.num_nextn_predict_layers is None else config.num_nextn_predict_layers
    learned = "positions" in family.reads or config.position_embedding_type in ("absolute", "learned")
    return {
        "layers": config.num_hidden_layers,
        "hidden": config.hidden_size,
        "heads": config.num_attention_heads,
        "vocab": config.vocab_size,
        "tied_embeddings": config.tie_word_embeddings,
        "dropout": config.attention_dropout > 0 or config.hidden_dropout > 0,
        "mtp_layers": mtp,
        "ffn_bias": config.mlp_bias,
        "position_embeddings": config.max_position_embeddings if learned else 0,
        "hyper_connections": config.hc_mult,
        "attention_residual_block": config.attn_res_block_size,
        "left_out": [f"{modules - mtp} of the {modules} MTP modules"] * (modules > mtp),
    }


def _implied_traits(written: Document, keys: Document) -> Document:
    """No key says whether an FFN is gated, so it follows the activation; a GELU has a gate beside RMSNorm."""
    activation = str(keys.get("hidden_act") or keys.get("hidden_activation") or "silu")
    has_rms = "rms_norm_eps" in written
    gated = bool(re.search("silu|swish|glu|situ", activation)) or ("gelu" in activation and has_rms)
    return {"gated": gated, "norm": "rms" if gated or has_rms else "layer"}
