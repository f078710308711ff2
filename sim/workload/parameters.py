"""Parameters and model FLOPs, which belong to the model whatever the layout."""

from typing import NamedTuple

from sim.spec.model import Model
from sim.workload.attention_core import head_widths, kept_pairs
from sim.workload.primitives import norm_vectors


class Parameters(NamedTuple):
    total: int
    active: int


def count_parameters(model: Model) -> Parameters:
    """Without MTP layers; `active` includes the embedding."""
    tables = model.vocab * (1 if model.tied_embeddings else 2) + model.position_embeddings
    shared = (tables + norm_vectors(model)) * model.hidden + model.layers * _layer_vectors(model)
    layers = range(model.layers)
    total = sum(_layer_matrices(model, layer, every_expert=True, biases=True) for layer in layers)
    active = sum(_layer_matrices(model, layer, every_expert=False, biases=True) for layer in layers)
    return Parameters(shared + total, shared + active)


def model_flops_per_token(model: Model, seq_len: int) -> float:
    """Three times the forward products, with head, router and MTP; attention as the pairs it keeps."""
    layers = range(model.layers + model.mtp_layers)
    weights = sum(_layer_matrices(model, layer, every_expert=False, biases=False) for layer in layers)
    weights += model.hidden * (model.vocab * (1 + model.mtp_layers) + 2 * model.hidden * model.mtp_layers)
    pairs = sum(kept_pairs(model, seq_len, model.is_windowed(layer)) for layer in layers)
    return 6 * (weights + pairs / seq_len * model.heads * sum(head_widths(model)))


def _layer_matrices(model: Model, layer: int, every_expert: bool, biases: bool) -> int:
    def ffn(width: int) -> int:
        branches = 2 if model.gated else 1
        weights = (branches + 1) * model.hidden * width
        return weights + branches * width + model.hidden if width and biases and model.ffn_bias else weights

    moe = model.moe
    if not (moe and model.is_moe(layer)):
        return _attention_matrices(model) + ffn(model.ffn_hidden or 0)
    routed = (moe.experts if every_expert else moe.top_k) * ffn(moe.expert_hidden)
    return _attention_matrices(model) + model.hidden * moe.experts + ffn(moe.shared_hidden) + routed


def _attention_matrices(model: Model) -> int:
    qk_dim, v_dim = head_widths(model)
    output = model.heads * v_dim * model.hidden
    if not (mla := model.mla):
        return model.hidden * (model.heads + 2 * model.kv_heads) * qk_dim + output
    queries = model.hidden * (mla.q_lora_rank or 0) + (mla.q_lora_rank or model.hidden) * model.heads * qk_dim
    latent = model.hidden * (mla.kv_lora_rank + mla.qk_rope_head_dim)
    return queries + latent + mla.kv_lora_rank * model.heads * (mla.qk_nope_head_dim + v_dim) + output


def _layer_vectors(model: Model) -> int:
    """Its norms, and its attention's biases."""
    normed = model.norms_per_layer * model.hidden
    biases = model.hidden if model.output_bias else 0
    if model.mla:
        normed += (model.mla.q_lora_rank or 0) + model.mla.kv_lora_rank
    else:
        normed += 2 * model.head_dim if model.qk_norm else 0
        biases += (model.heads + 2 * model.kv_heads) * model.head_dim if model.qkv_bias else 0
    return norm_vectors(model) * normed + biases
