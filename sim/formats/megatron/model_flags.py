"""The `model` section as Megatron's flags."""

import math

from sim.formats.megatron import patterns
from sim.formats.megatron.flags import FlagValues
from sim.formats.megatron.job import Job
from sim.formats.megatron.mixer_flags import mixer_flags
from sim.formats.megatron.model_keys import MLA_FLAGS, YARN_FLAGS
from sim.spec.model import Moe


def model_flags(job: Job) -> FlagValues:
    """The flags that say which model is trained."""
    model, tp = job.model, job.layout.tp
    dropout = 0.1 if model.dropout else 0.0
    return {
        "num-layers": None if job.hybrid else model.layers,
        "hidden-size": model.hidden,
        "ffn-hidden-size": model.ffn_hidden,
        "num-attention-heads": model.heads,
        **_attention(job),
        **mixer_flags(job),
        "swiglu": model.gated,
        "normalization": "RMSNorm" if model.norm == "rms" else "LayerNorm",
        "norm-epsilon": model.norm_epsilon,
        "disable-bias-linear": not model.ffn_bias,
        "add-qkv-bias": model.qkv_bias,
        "untie-embeddings-and-output-weights": not model.tied_embeddings,
        **_positions(job),
        "max-position-embeddings": model.position_embeddings or job.training.seq_len,
        "hidden-dropout": dropout,
        "attention-dropout": dropout,
        "vocab-size": model.vocab,
        "make-vocab-size-divisible-by": math.gcd(128, model.vocab // tp) if model.vocab % tp == 0 else None,
        "padded-vocab-size": model.vocab,  # or else the tokenizer's size takes its place
        "mtp-num-layers": model.mtp_layers or None,
        "mtp-use-repeated-layer": model.mtp_shared,
        "enable-mhc-connections": model.hyper_connections > 1,
        "mhc-num-residual-streams": model.hyper_connections if model.hyper_connections > 1 else None,
        **(_experts(job, model.moe) if model.moe else {}),
    }


def _attention(job: Job) -> FlagValues:
    model, values = job.model, FlagValues()
    if model.mla:
        values |= {"multi-latent-attention": True, "q-lora-rank": model.mla.q_lora_rank}
        values |= {flag: getattr(model.mla, key) for key, (flag, _) in MLA_FLAGS.items()}
    else:
        values["kv-channels"] = model.head_dim
        if model.kv_heads != model.heads:
            values |= {"group-query-attention": True, "num-query-groups": model.kv_heads}
    if window := model.window:
        listed = patterns.write_layer_list([model.is_windowed(layer) for layer in job.origins])
        split = len(job.origins) > model.layers
        values["window-size"] = f"{window.size - 1},0"
        values["window-attn-skip-freq"] = listed if window.full_at or split else window.full_every
    return values | {"qk-layernorm": model.qk_norm or model.mla is not None}


def _positions(job: Job) -> FlagValues:
    model, rope = job.model, job.model.rope
    if not model.rotary:
        return {"position-embedding-type": "learned_absolute" if model.position_embeddings else "none"}
    values: FlagValues = {
        "position-embedding-type": "yarn" if job.yarn_positions else "rope",
        "rotary-base": round(rope.theta),
        "rotary-percent": rope.percent,
        # MLA's fused kernel takes only YaRN, which at the default factor of 1 changes no frequency.
        "rope-type": "yarn" if model.mla else None,
    }
    if rope.scaling == "yarn":
        values |= {flag: getattr(rope, key) for key, flag in YARN_FLAGS.items()}
        values["no-yarn-correction-range-round-to-int"] = rope.truncate is False
    elif rope.scaling == "llama3" and not model.mla:
        values |= {"use-rope-scaling": True, "rope-scaling-factor": rope.factor}
    elif rope.scaling == "linear" and not model.mla:
        values["rotary-seq-len-interpolation-factor"] = math.ceil(rope.factor or 1)
    return values


def _experts(job: Job, moe: Moe) -> FlagValues:
    # A hybrid model has its pattern, but Megatron reads this list to allow a graph of mlp.
    is_moe = [job.model.is_moe(layer) for layer in job.origins]
    return {
        "num-experts": moe.experts,
        "moe-router-topk": moe.top_k,
        "moe-ffn-hidden-size": moe.expert_hidden,
        "moe-shared-expert-intermediate-size": moe.shared_hidden or None,
        "moe-shared-expert-gate": moe.shared_gate and moe.shared_hidden > 0,
        "moe-layer-freq": patterns.write_layer_list(is_moe) if job.has_dense_layers else None,
        "moe-latent-size": moe.latent,
        "moe-router-num-groups": moe.groups,
        "moe-router-group-topk": moe.top_groups,
        "moe-router-score-function": moe.score_function,
        # A softmax after the choice normalises the weights. Over one expert it would leave no gradient.
        "moe-router-pre-softmax": moe.score_function == "softmax"
        and (moe.top_k == 1 or not moe.normalize_top_k),
        "moe-router-topk-scaling-factor": None if moe.scaling_factor == 1 else moe.scaling_factor,
        "moe-router-enable-expert-bias": moe.expert_bias,
        "moe-router-load-balancing-type": "seq_aux_loss" if moe.seq_aux_loss else None,
        "moe-aux-loss-coeff": moe.aux_loss_coeff or None,
    }
