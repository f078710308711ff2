"""The other names and forms that publishers give to a config's keys, turned into the usual ones."""

from sim.formats.huggingface_keys import refuse
from sim.spec.resolve import Document

_OTHER_NAMES = {
    "num_hidden_layers": "n_layer num_layers",
    "hidden_size": "n_embd",
    "num_attention_heads": "n_head",
    "num_key_value_heads": "multi_query_group_num",
    "head_dim": "kv_channels",
    "intermediate_size": "n_inner ffn_hidden_size",
    "intermediate_size_mlp": "dense_intermediate_size mlp_intermediate_size",
    "max_position_embeddings": "n_positions",
    "vocab_size": "padded_vocab_size",
    "qkv_bias": "add_qkv_bias use_qkv_bias",
    "use_qk_norm": "qk_norm qk_layernorm",
    "hidden_dropout": "resid_pdrop",
    "attention_dropout": "attn_pdrop",
    "attn_output_gate": "attention_output_gate mla_use_output_gate",
    "num_experts": "num_local_experts n_routed_experts moe_num_experts",
    "num_experts_per_tok": "num_experts_per_token experts_per_token top_k_experts moe_topk moe_top_k moe_k",
    "n_shared_experts": "num_shared_experts moe_num_shared_experts",
    "shared_expert_intermediate_size": "moe_shared_expert_intermediate_size shared_intermediate_size",
    "moe_latent_size": "routed_expert_hidden_size",
    "first_k_dense_replace": "num_dense_layers moe_layer_start_index",
    "interleave_moe_layer_step": "moe_layer_interval",
    "n_group": "num_expert_group",
    "num_nextn_predict_layers": "num_mtp_layers mtp_num_hidden_layers",
    "layer_types": "layers_block_type",
    "sliding_window_pattern": "_sliding_window_pattern no_rope_layer_interval",
    "indexer_types": "index_topk_pattern",
    "index_n_heads": "sparse_num_index_heads",
    "index_head_dim": "sparse_index_dim",
    "index_block_size": "sparse_block_size",
    "index_topk_blocks": "sparse_topk_blocks",
    "linear_conv_kernel_dim": "short_conv_kernel_size",
    "mamba_num_heads": "mamba_n_heads",
    "mamba_head_dim": "mamba_d_head",
    "n_groups": "mamba_n_groups",
    "ssm_state_size": "mamba_d_state",
    "conv_kernel": "mamba_d_conv",
    "rms_norm_eps": "layer_norm_epsilon layernorm_epsilon layer_norm_eps norm_epsilon norm_eps",
    "hidden_act": "mlp_hidden_act activation_function",
    "rope_theta": "rotary_emb_base",
    "partial_rotary_factor": "rotary_pct",
    "router_aux_loss_coef": "aux_loss_alpha",
    "norm_topk_prob": "moe_renormalize",
    "scoring_func": "moe_router_activation_func score_function",
    "use_routing_bias": "use_expert_bias moe_router_enable_expert_bias",
}
_USUAL_NAME = {other: usual for usual, others in _OTHER_NAMES.items() for other in others.split()}
_KDA_NAMES = {"num_heads": "linear_num_heads", "head_dim": "linear_head_dim"}
_NEMOTRON_LETTERS = {"M": "mamba", "*": "full_attention", "E": "moe", "-": "mlp"}
# Keys that give each layer a letter or a flag: the list that they stand for, and its entries.
_CODES: dict[str, tuple[str, dict[str, str]]] = {
    "hybrid_override_pattern": ("layer_types", _NEMOTRON_LETTERS),
    "mtp_hybrid_override_pattern": ("mtp_layers_block_type", _NEMOTRON_LETTERS),
    "sliding_window_pattern": ("layer_types", {"L": "sliding_attention", "G": "full_attention"}),
    "sparse_attention_freq": ("layer_types", {"0": "full_attention", "1": "indexed_attention"}),
    "attn_type_list": ("layer_types", {"0": "lightning_attention", "1": "full_attention"}),
    "moe_layer_freq": ("mlp_layer_types", {"0": "dense", "1": "sparse"}),
    "indexer_types": ("indexer_types", {"F": "full", "S": "shared"}),
}


def usual_keys(written: Document) -> Document:
    """The config, flat, by the usual names, with a list of words for each choice that is made by layer."""
    keys: Document = {}
    for key, value in _flat(written).items():
        name = _USUAL_NAME.get(key, str(key))
        if value is not None or name not in keys:
            keys[name] = value
    for key, (listed, words) in _CODES.items():
        codes = keys.get(key)
        if isinstance(codes, list) or (isinstance(codes, str) and not codes.isdigit()):
            del keys[key]
            keys[listed] = keys.get(listed) or [
                words.get(str(code).removesuffix(".0"), code) for code in codes
            ]
    if isinstance(keys.get("hidden_act"), str):
        keys["hidden_act"] = keys["hidden_act"].strip().lower()
    if overrides := keys.pop("per_layer_config", None):
        keys |= _full_layer_sizes(overrides, keys.get("layer_types"))
    return keys


def _flat(written: Document) -> Document:
    keys = dict(written)
    if isinstance(keys.get("linear_attn_config"), dict):
        keys |= {_KDA_NAMES.get(key, key): value for key, value in keys.pop("linear_attn_config").items()}
    if isinstance(keys.get("sparse_attention_config"), dict):
        sparse = dict(keys.pop("sparse_attention_config"))
        keys |= sparse if sparse.pop("use_sparse_attention", True) else {}
    return keys


def _full_layer_sizes(overrides: object, types: object) -> Document:
    """Gemma 4's sizes of the layers with full attention, which transformers saves for each such layer."""
    names = {"head_dim": "global_head_dim", "num_key_value_heads": "num_global_key_value_heads"}
    if isinstance(overrides, dict) and isinstance(types, list):
        full = {str(layer).lstrip("0") for layer, kind in enumerate(types) if kind == "full_attention"}
        first, *others = overrides.values()
        alike = isinstance(first, dict) and first.keys() <= names.keys() and all(o == first for o in others)
        if alike and {str(layer).lstrip("0") for layer in overrides} == full:
            return {names[key]: value for key, value in first.items()}
    raise refuse("sizes that differ from layer to layer", "per_layer_config")
