"""A config's router, rotary and norm settings: they cost nothing, but an export must train the same model."""

from typing import Any

from pydantic import BaseModel

from sim.spec.model import SCALING_KEYS
from sim.spec.resolve import Document, merge
from sim.spec.units import CountOrZero
from sim.spec.validation import validate

_NORMALIZED = {"norm_topk_prob": True}
_SIGMOID = _NORMALIZED | {"scoring_func": "sigmoid", "topk_method": "noaux_tc"}
_HALF_ROTARY = {"partial_rotary_factor": 0.5}
_GLM = _HALF_ROTARY | {"rms_norm_eps": 1.5625e-7}
_AUX_LOSS = {"router_aux_loss_coef": 0.001}
_EPSILON = {"rms_norm_eps": 1e-5}
_QWEN_HYBRID = _NORMALIZED | _AUX_LOSS | {"partial_rotary_factor": 0.25}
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
    "qwen3_next": _QWEN_HYBRID,
    "qwen3_5": _QWEN_HYBRID,
    "qwen3_5_moe": _QWEN_HYBRID,
    "kimi_linear": _EPSILON | _SIGMOID | {"routed_scaling_factor": 2.446},
    "nemotron_h": _EPSILON | _SIGMOID | {"hidden_act": "relu2"},
    "deepseek_v32": _SIGMOID | {"routed_scaling_factor": 2.5},
    "glm_moe_dsa": _EPSILON | _SIGMOID | {"routed_scaling_factor": 2.5},
    "deepseek_v4": _SIGMOID | {"scoring_func": "sqrtsoftplus", "routed_scaling_factor": 1.5},
    "minimax_m2": _SIGMOID | _AUX_LOSS | {"rope_theta": 5e6},
    "minimax_m3": _SIGMOID | _AUX_LOSS | {"rope_theta": 5e6, "routed_scaling_factor": 2},
    "gemma4": _NORMALIZED | {"rope_theta": 1e6},
}  # fmt: skip
_ZERO_CENTRED = "norm weights centred on zero"
_GEMMA = ("GeGLU", "scaled embeddings", _ZERO_CENTRED)
_SHARED_GATE = ("qwen2_moe", "qwen3_next", "qwen3_5_moe")
_OTHER_FEATURES = {
    "llama4": ("layers without rotary embeddings", "a QK norm without weights", "scores on experts' inputs"),
    "ministral3": ("queries scaled by their position",),
    "gpt_oss": ("attention sinks", "a clamped SwiGLU", "a bias in the router's projection"),
    "olmoe": ("one QK norm over all heads",),
    "gemma": _GEMMA,
    "gemma2": (*_GEMMA, "capped logits"),
    "gemma3": (*_GEMMA, "another rotary base in windowed layers"),
    "gpt_neox": ("attention and FFN in parallel",),
    **dict.fromkeys(("qwen3_next", "qwen3_5", "qwen3_5_moe"), (_ZERO_CENTRED,)),
    "deepseek_v4": (
        "attention sinks",
        "a clamped SwiGLU",
        "routing by token id in the first layers",
        "another rotary base in layers with pools",
    ),
    "minimax_m2": ("one QK norm over all heads",),
    "minimax_m3": ("a clamped SwiGLU", _ZERO_CENTRED),
    "gemma4": (
        *_GEMMA[:2],
        "capped logits",
        "another rotary base in windowed layers",
        "a norm on the values",
        "learned scales in the router",
    ),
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
    use_routing_bias: bool = False
    rotary_dim: CountOrZero = 0
    qk_rope_head_dim: CountOrZero = 0
    latent_moe_use_norm: bool = False


NUMERIC_KEYS = frozenset(_Numerics.model_fields)


def with_numerics(model: Document, family: str, written: Document, features: list[str]) -> Document:
    """The `model` section with these settings added.

    `written` is the config, by the keys' usual names. `features` join `other_features`.
    """
    keys = _DEFAULTS.get(family, {}) | {key: value for key, value in written.items() if value is not None}
    config = validate(_Numerics, keys)
    if turned := config.rotary_dim or (model.get("compressed") and config.qk_rope_head_dim):
        config.partial_rotary_factor = min(1, turned / model.get("head_dim", turned))
    rope, other_scaling = _rope(config)
    more: Document = {
        "norm_epsilon": config.rms_norm_eps,
        "rope": None if model["position_embeddings"] or model.get("no_rope") else rope,
        "other_features": [
            *_OTHER_FEATURES.get(family, ()),
            *other_scaling,
            *features,
        ],
    }
    if config.hidden_act and not config.hidden_act.startswith(("silu", "swish", "swiglu", "gelu")):
        more["other_features"].append(f"the activation {config.hidden_act}")
    if config.latent_moe_use_norm:
        more["other_features"].append("a norm on the latent experts' output")
    if model.get("moe"):
        more["moe"] = _router(config) | {"shared_gate": family in _SHARED_GATE}
    return dict(merge(model, more))


def _router(config: _Numerics) -> Document:
    return {
        "score_function": config.scoring_func,
        "normalize_top_k": config.norm_topk_prob,
        "scaling_factor": config.routed_scaling_factor,
        "expert_bias": config.topk_method == "noaux_tc" or config.use_routing_bias,
        "aux_loss_coeff": config.router_aux_loss_coef,
        "seq_aux_loss": config.seq_aux,
    }


def _rope(config: _Numerics) -> tuple[Document, list[str]]:
    """The `model.rope` section, and the name of any scaling that it cannot describe."""
    given = config.rope_parameters or config.rope_scaling
    for kind in ("full_attention", "main"):  # where there is one mapping for each type of layer
        given = given[kind] if isinstance(given.get(kind), dict) else given
    rope = {
        "theta": given.get("rope_theta", config.rope_theta * config.rope_ratio),
        "percent": given.get("partial_rotary_factor", config.partial_rotary_factor),
    }
    scaling = str(given.get("rope_type") or given.get("type") or "default")
    if scaling not in SCALING_KEYS or not given.get("factor"):
        return rope, [] if scaling == "default" else [f"{scaling} rotary scaling"]
    given = given | {"original_positions": given.get("original_max_position_embeddings")}
    return rope | {"scaling": scaling} | {key: given.get(key) for key in SCALING_KEYS[scaling]}, []
