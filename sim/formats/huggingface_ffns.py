"""A config's FFNs: which layers have experts, and the sizes of both kinds."""

from sim.formats.huggingface_families import Family
from sim.formats.huggingface_keys import Config, refuse, refuse_missing
from sim.formats.layer_patterns import dense_layer_keys, shortest_cycle
from sim.spec.resolve import Document

_FFNS = ("mlp", "moe")
_HAS_EXPERTS = {"dense": False, "sparse": True, "moe": True, "hash_moe": True}


def ffn_keys(config: Config, family: Family) -> Document:
    """`model.ffn_hidden` and `model.moe`; and `model.ffns` where a layer is a mixer or an FFN, not both."""
    layers, keys = range(config.num_hidden_layers), {}
    if listed := any(kind in _FFNS for kind in config.layer_types):
        ffns = [kind if kind in _FFNS else "none" for kind in config.layer_types[: len(layers)]]
        keys["ffns"] = shortest_cycle(ffns)
    else:
        routed = "experts" in family.reads and _has_router(config, family)
        ffns = ["moe" if routed and _has_experts(config, layer) else "mlp" for layer in layers]
    _check_mtp_pattern(config, ffns)
    width = config.intermediate_size_mlp or config.intermediate_size
    if family.sizes:
        width = (width or 4 * config.hidden_size) // family.widths_counted
    refuse_missing(["intermediate_size"] * ("mlp" in ffns and not width), "its dense FFNs")
    if "moe" not in ffns:
        return keys | {"ffn_hidden": width}
    dense = {} if listed else dense_layer_keys([ffn == "moe" for ffn in ffns])
    return keys | {"ffn_hidden": width, "moe": _moe(config) | dense}


def _has_router(config: Config, family: Family) -> bool:
    if config.enable_moe_block is not None:
        return config.enable_moe_block
    if config.num_experts is None and not family.sizes:  # then its absence is refused
        return bool(config.num_experts_per_tok or config.moe_intermediate_size)
    return bool(config.num_experts)


def _has_experts(config: Config, layer: int) -> bool:
    if config.mlp_layer_types:
        if (kind := config.mlp_layer_types[layer]) not in _HAS_EXPERTS:
            raise refuse(f"'{kind}' FFNs", "mlp_layer_types")
        return _HAS_EXPERTS[kind]
    if config.moe_layers is not None:
        return layer in config.moe_layers
    if layer < config.first_k_dense_replace or layer in config.mlp_only_layers:
        return False
    if 0 <= config.moe_layer_end_index < layer:
        return False
    # DeepSeek counts layers from 0; Qwen and Llama 4 count from 1.
    step = config.decoder_sparse_step * config.interleave_moe_layer_step
    return layer % config.moe_layer_freq == 0 and step > 0 and (layer + 1) % step == 0


def _moe(config: Config) -> Document:
    # Where all FFNs are experts, as in Mixtral, intermediate_size is theirs.
    own_width = config.moe_intermediate_size or config.enable_moe_block or not config.intermediate_size
    width = "moe_intermediate_size" if own_width else "intermediate_size"
    moe = config.sizes("its experts", experts="num_experts", top_k="num_experts_per_tok", expert_hidden=width)
    if config.enable_moe_block:  # Gemma 4 keeps its dense MLP beside the experts
        moe |= config.sizes("its dense FFNs", shared_hidden="intermediate_size") | {"branch_norms": True}
    elif shared := config.shared_expert_intermediate_size or config.n_shared_experts * moe["expert_hidden"]:
        moe["shared_hidden"] = shared
    if 0 < config.topk_group < config.n_group and config.topk_method != "greedy":
        moe |= {"groups": config.n_group, "top_groups": config.topk_group}
    return moe | ({"latent": config.moe_latent_size} if config.moe_latent_size else {})


def _check_mtp_pattern(config: Config, ffns: list[str]) -> None:
    """An MTP layer is modelled as attention and the model's last FFN."""
    pattern = [kind.removeprefix("full_") for kind in config.mtp_layers_block_type]
    last = [ffn for ffn in ffns if ffn != "none"][-1:]
    if config.num_nextn_predict_layers and pattern and pattern != ["attention", *last]:
        raise refuse(f"MTP layers made of {', '.join(pattern)}", "mtp_hybrid_override_pattern")
