"""The keys of a Hugging Face config that shape a model, by their usual names."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import BaseModel, Field

from sim.spec import limits
from sim.spec.errors import ScenarioError
from sim.spec.resolve import Document
from sim.spec.units import Count, CountOrZero


class Config(BaseModel):
    """The keys that are read, whatever the family. A size that is None is missing."""

    num_hidden_layers: Annotated[Count, Field(le=limits.LAYERS)]
    hidden_size: Count
    num_attention_heads: Count
    vocab_size: Count | None = None
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    intermediate_size: Count | None = None
    intermediate_size_mlp: Count | None = None
    max_position_embeddings: CountOrZero = 0
    position_embedding_type: str = ""
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    qkv_bias: bool = False
    mlp_bias: bool = False
    use_qk_norm: bool = False
    attention_dropout: float = 0
    hidden_dropout: float = 0
    hc_mult: Count | None = None
    attn_res_block_size: CountOrZero = 0

    num_nextn_predict_layers: CountOrZero | None = None
    num_mtp_modules: CountOrZero = 0
    use_mtp: bool = True
    mtp_layers_block_type: tuple[str, ...] = ()

    num_experts: CountOrZero | None = None
    num_experts_per_tok: CountOrZero | None = None
    moe_intermediate_size: Count | None = None
    moe_latent_size: CountOrZero = 0
    n_shared_experts: CountOrZero = 0
    shared_expert_intermediate_size: CountOrZero = 0
    enable_moe_block: bool | None = None
    n_group: CountOrZero = 0
    topk_group: CountOrZero = 0
    topk_method: str = ""
    first_k_dense_replace: CountOrZero = 0
    moe_layer_freq: Count = 1
    decoder_sparse_step: CountOrZero = 1
    interleave_moe_layer_step: CountOrZero = 1
    moe_layer_end_index: int = -1
    mlp_only_layers: frozenset[int] = frozenset()
    moe_layers: frozenset[int] | None = None
    mlp_layer_types: tuple[str, ...] = ()

    layer_types: tuple[str, ...] = ()
    use_sliding_window: bool = True
    sliding_window: CountOrZero = 0
    attention_chunk_size: CountOrZero = 0
    sliding_window_pattern: Count | None = None
    max_window_layers: CountOrZero = 0
    no_rope_layers: tuple[bool, ...] = ()
    global_head_dim: Count | None = None
    num_global_key_value_heads: Count | None = None
    attention_k_eq_v: bool = False
    attn_output_gate: bool = False

    q_lora_rank: Count | None = None
    kv_lora_rank: Count | None = None
    qk_nope_head_dim: Count | None = None
    qk_rope_head_dim: CountOrZero | None = None
    v_head_dim: Count | None = None
    mla_use_nope: bool = False

    index_n_heads: Count | None = None
    index_head_dim: Count | None = None
    index_topk: Count | None = None
    index_topk_blocks: Count | None = None
    index_block_size: Count | None = None
    indexer_types: tuple[str, ...] = ()
    index_topk_freq: Count = 1
    index_skip_topk_offset: CountOrZero = 2

    compress_ratios: tuple[CountOrZero, ...] = ()
    compress_rates: dict[str, Count] = {}
    o_lora_rank: Count | None = None
    o_groups: Count | None = None

    full_attention_interval: Count | None = None
    kda_layers: frozenset[int] | None = None
    linear_num_key_heads: Count | None = None
    linear_num_value_heads: Count | None = None
    linear_key_head_dim: Count | None = None
    linear_value_head_dim: Count | None = None
    linear_num_heads: Count | None = None
    linear_head_dim: Count | None = None
    linear_conv_kernel_dim: Count | None = None
    use_full_rank_gate: bool = False

    mamba_num_heads: Count | None = None
    mamba_head_dim: Count | None = None
    n_groups: Count | None = None
    ssm_state_size: Count | None = None
    conv_kernel: Count | None = None

    def sizes(self, feature: str, **keys: str) -> Document:
        """Each of our keys with the value of the config's key that it names; the `feature` needs them all."""
        refuse_missing([key for key in keys.values() if getattr(self, key) is None], feature)
        return {ours: getattr(self, theirs) for ours, theirs in keys.items()}


def refuse_missing(keys: Iterable[str], feature: str) -> None:
    """Name any keys that a feature lacks, since no size is guessed."""
    if names := ", ".join(dict.fromkeys(keys)):
        raise ScenarioError(f"{names}: missing, but needed for {feature}; use the model's whole config.json")


def refuse(feature: str, key: str) -> ScenarioError:
    """The error for a feature that is not modelled."""
    return ScenarioError(f"the model has {feature} ({key}), which stepsim does not model")
