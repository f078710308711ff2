"""A config's router, rotary and norm settings: they cost nothing, but an export must train the same model."""

from typing import Any

from pydantic import BaseModel

from sim.spec.model import SCALING_KEYS
from sim.spec.resolve import Document, merge
from sim.spec.validation import validate

_NORMALIZED = {"norm_topk_prob": True}
_SIGMOID = _NORMALIZED | {"scoring_func": "sigmoid", "topk_method": "noaux_tc"}
_HALF_ROTARY = {"partial_rotary_factor": 0.5}
_GLM = _HALF_ROTARY | {"rms_norm_eps": 1.5625e-7}
_AUX_LOSS = {"router_aux_loss_coef": 0.001}
_EPSILON = {"rms_norm_eps": 1e-5}
# For each family, transformers 5.27's values of absent keys where they are not those of `_Numerics`.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama4": _EPSILON | _AUX_LOSS | {"rope_theta": 5e5, "scoring_func": "sigmoid"},
    "ministral3": _EPSILON | {
        "rope_theta": 1e6,
        "rope_scaling": {"rope_type": "yarn", "factor": 16, "original_max_position_embeddings": 16384}
        | {"mscale": 1, "mscale_all_dim": 1},
    },
    "mixtral": _EPSILON | _NORMALIZED | _AUX_LOSS | {"rope_theta": 1e6},
    "qwen2_moe": _AUX_LOSS,
    "qwen3_moe": _AUX_LOSS,
    "deepseek_v3": _SIGMOID | {"routed_scaling_factor": 2.5},
    "chatglm": _EPSILON | _HALF_ROTARY,
    "glm": _GLM,
    "glm4": _GLM,
    "glm4_moe": _EPSILON | _SIGMOID | _HALF_ROTARY,
    "glm4_moe_lite": _EPSILON | _SIGMOID | {"routed_scaling_factor": 1.8},
    "gpt_oss": _EPSILON | _NORMALIZED | _AUX_LOSS | {
        "rope_theta": 1.5e5,
        "rope_scaling": {"rope_type": "yarn", "factor": 32, "truncate": False},
    },
    "olmoe": _EPSILON | {"router_aux_loss_coef": 0.01},
    "gemma3": {"rope_theta": 1e6},
    "gpt2": _EPSILON,
    "gpt_neox": _EPSILON | {"partial_rotary_factor": 0.25},
}  # fmt: skip
_GEMMA = ("GeGLU", "scaled embeddings", "norm weights centred on zero")
_OTHER_FEATURES = {
    "llama4": ("layers without rotary embeddings", "a QK norm without weights", "scores on experts' inputs"),
    "ministral3": ("queries scaled by their position",),
    "gpt_oss": ("attention sinks", "a clamped SwiGLU", "a bias in the router's projection"),
    "olmoe": ("one QK norm over all heads",),
    "gemma": _GEMMA,
    "gemma2": (*_GEMMA, "capped logits"),
    "gemma3": (*_GEMMA, "another rotary base in windowed layers"),
    "gpt_neox": ("attention and FFN in parallel",),
}


class _Numerics(BaseModel):
    rms_norm_eps: float = 1e-6
    rope_theta: float = 1e4
    rope_ratio: float = 1  # ChatGLM's factor on the base
    partial_rotary_factor: float = 1
    rope_scaling: dict[str, Any] = {}
    rope_parameters: dict[str, Any] = {}  # transformers 5 keeps all rotary settings here
    hidden_act: str = ""
    scoring_func: str = "softmax"
    topk_method: str = ""
    norm_topk_prob: bool = False
    routed_scaling_factor: float = 1
    router_aux_loss_coef: float = 0
    seq_aux: bool = False


def with_numerics(model: Document, family: str, written: Document) -> Document:
    """The `model` section with these settings added. `written` is the config, by the keys' usual names."""
    stated = {key: value for key, value in written.items() if value is not None}
    config = validate(_Numerics, _DEFAULTS.get(family, {}) | stated)
    rope, other_scaling = _rope(config)
    more: Document = {
        "norm_epsilon": config.rms_norm_eps,
        "rope": None if model["position_embeddings"] else rope,
        "other_features": [*_OTHER_FEATURES.get(family, ()), *other_scaling],
    }
    if config.hidden_act and not config.hidden_act.startswith(("silu", "swish", "gelu")):
        more["other_features"].append(f"the activation {config.hidden_act}")
    if model["moe"]:
        more["moe"] = _router(config) | {"shared_gate": family == "qwen2_moe"}
    return dict(merge(model, more))


def _router(config: _Numerics) -> Document:
    return {
        "score_function": config.scoring_func,
        "normalize_top_k": config.norm_topk_prob,
        "scaling_factor": config.routed_scaling_factor,
        "expert_bias": config.topk_method == "noaux_tc",
        "aux_loss_coeff": config.router_aux_loss_coef,
        "seq_aux_loss": config.seq_aux,
    }


def _rope(config: _Numerics) -> tuple[Document, list[str]]:
    """The `model.rope` section, and the name of any scaling that it cannot describe."""
    given = config.rope_parameters or config.rope_scaling
    if isinstance(given.get("full_attention"), dict):  # one mapping for each type of layer
        given = given["full_attention"]
    rope = {
        "theta": given.get("rope_theta", config.rope_theta * config.rope_ratio),
        "percent": given.get("partial_rotary_factor", config.partial_rotary_factor),
    }
    scaling = str(given.get("rope_type") or given.get("type") or "default")
    if scaling not in SCALING_KEYS or not given.get("factor"):
        return rope, [] if scaling == "default" else [f"{scaling} rotary scaling"]
    given = given | {"original_positions": given.get("original_max_position_embeddings")}
    return rope | {"scaling": scaling} | {key: given.get(key) for key in SCALING_KEYS[scaling]}, []
