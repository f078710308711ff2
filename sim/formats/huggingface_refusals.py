"""The keys of a config that the reader does not take: a feature to refuse, or one that costs nothing."""

import re
from collections.abc import Collection

from sim.formats.huggingface_keys import refuse
from sim.spec.errors import ScenarioError
from sim.spec.resolve import Document

_UNMODELLED = {
    r"zero_expert_num": "zero-computation experts",
    r"(?!.*no_repeat).*(ngram|engram)": "n-gram tables",
    r"mamba_dt_rank": "Mamba-1 layers",
    r"time_step_rank": "Mamba layers and no attention",
    r"is_encoder_decoder|(num_)?encoder_layers|num_decoder_layers": "an encoder and a decoder",
    r"add_cross_attention|cross_attention_layers": "cross-attention",
    r"use_bidirectional_attention|prefix_lm": "bidirectional attention",
    r"hidden_size_per_layer_input|ple_": "per-layer input embeddings",
    r"num_kv_shared_layers|kv_source_layers|use_cla": "layers that share keys and values",
    r"altup_": "alternating updates of several residuals",
    r"lru_width|rescale_every": "recurrent layers",
    r"conv_L_cache": "convolution layers",
    r"loop_num|n_recurrent_|total_ut_steps|[HL]_cycles": "layers that run more than once",
    r"num_mem_blocks": "attention blocks that several layers share",
    r"num_attention_heads_per_layer|swa_(num|head)": "heads that differ from layer to layer",
    r"mtp_use_dedicated_embeddings": "an embedding of its own in the MTP layer",
    r"num_codebooks": "several token streams",
}
_ENCODER = r"type_vocab_size|attention_probs_dropout_prob"
_UNMODELLED_TYPES = {"jetmoe": "experts in its attention"}  # no key of theirs shows it
_SIZE = r"(^|_)(size|dims?|rank|width)($|_)"
# An unread key with one of these words is taken to shape the model, unless a pattern below explains it.
_SHAPING = {
    r"expert|moe|router|topk": "its experts",
    r"mamba|ssm|recurr|loop|conv|state|linear|kda|delta": "a recurrence",
    r"att(n|ention)|head|window|kv|query|index|sparse|compress": "its attention",
    r"layer|block|mlp|ffn|gat(e|ing)|mtp|hc_|hybrid|shared?_|dense": "its layers",
    _SIZE: "a size",
}
# Settings of the library, of generation and of initialisation, and sizes that follow from others.
_NO_PART = re.compile(
    r"^_|^output_(att|hidden_states|router)|token_i[dn]|dtype|init|use_cache|kernels|implementation|flash|"
    r"fp32|loss|_eps|label|^summary_|no_repeat|^time_step_|^mamba_dt_|^chunk_size_feed|overlap$|"
    r"^(mamba_)?(expand|chunk_size)$|^ep_size$|"
    r"^(qk_head_dim|full_attn_layers|use_grouped_topk|number_of_conv_states|vocab_size_per_layer_input)$|"
    r"^(unpadded_vocab_size|index_share_for_mtp_iteration|shared_moe_mode|use_bidirectional_attention)$|"
    r"vision|image|audio|video|^mm_"
)
# Scalars, vectors and choices of function: they change what is trained, at no cost that matters.
_NO_COST = re.compile(
    r"multiplier|scal(e|ar|ing)|soft_?cap|limit|clip|alpha|beta|bound|bias|norm|rope|rotary|sink|jitter|"
    r"noise|dropout|_act$|activation|sinkhorn|neg_eigval|alibi|parallel_(attn|residual)|"
    r"^num_hash_layers$|^index_local_blocks$|^sparse_(local_block|score_type|disable_index_value)$"
)


def refuse_features(written: Document) -> None:
    """Refuse a config whose keys switch on a feature that is known and not modelled."""
    # `vision` confines bidirectional attention to image tokens.
    keys = [str(key) for key, value in written.items() if value and value != "vision"]
    found = {
        feature: matches[0]
        for pattern, feature in _UNMODELLED.items()
        if (matches := [key for key in keys if re.match(pattern, key)])
    }
    if "ForMaskedLM" in str(written.get("architectures")) or written.get("is_causal") is False:
        found["bidirectional attention"] = "is_causal" if "is_causal" in written else "architectures"
    elif not written.get("is_decoder") and (marks := [key for key in keys if re.match(_ENCODER, key)]):
        found["an encoder's bidirectional attention"] = marks[0]
    if feature := _UNMODELLED_TYPES.get(str(written.get("model_type"))):
        found[feature] = "model_type"
    if found:
        raise refuse(" and ".join(found), ", ".join(found.values()))


def unread_features(keys: Document, read: Collection[str]) -> list[str]:
    """The unread keys that cost nothing. One that may shape the model is refused."""
    unread = [key for key, value in keys.items() if value and key not in read and not _NO_PART.search(key)]
    free = [key for key in unread if _NO_COST.search(key) and not re.search(_SIZE, key)]
    for key in unread:
        subject = next((text for words, text in _SHAPING.items() if re.search(words, key)), None)
        if subject and key not in free and (key, keys[key]) != ("mtp_transformer_layers", 1):
            raise ScenarioError(
                f"{key} says something of {subject} that stepsim does not model; "
                "remove the key if it changes no matrix, or write the sizes under model:"
            )
    return free
