"""The sizes of the mixers other than plain attention."""

from typing import Annotated, Literal

from pydantic import Field

from sim.spec import limits
from sim.spec.section import Section
from sim.spec.units import Count, CountOrZero

Width = Annotated[Count, Field(le=limits.WIDTH)]
Mixer = Literal["attention", "sparse", "sparse-shared", "compressed", "delta-net", "kda", "mamba", "none"]
# The section of `model` that sizes each mixer.
SECTIONS = {
    "sparse": "indexer", "sparse-shared": "indexer", "compressed": "compressed",
    "delta-net": "delta_net", "kda": "kda", "mamba": "mamba",
}  # fmt: skip
LINEAR_MIXERS = ("delta-net", "kda", "mamba")
INDEXED_RATIO = 4  # the compressed layers that overlap their pools and choose among them


class Mla(Section):
    """The ranks and head widths of multi-head latent attention."""

    q_lora_rank: Width | None = None
    kv_lora_rank: Width
    qk_nope_head_dim: Width
    qk_rope_head_dim: CountOrZero
    v_head_dim: Width


class Indexer(Section):
    """The heads that score the keys for sparse attention, and how many keys a query then sees."""

    heads: Width
    head_dim: Width
    top_k: Count = Field(description="In keys, also where whole blocks are chosen")
    block: Count = Field(1, description="Keys that are chosen together")


class Compressed(Section):
    """DeepSeek-V4's attention: one head is key and value, seen in a window and pooled beyond it."""

    q_lora_rank: Width
    o_lora_rank: Width
    o_groups: Width
    window: Count
    ratios: tuple[CountOrZero, ...] = Field(
        min_length=1, description="Keys in a pool, by layer; 0 for no pools"
    )


class DeltaNet(Section):
    """The heads of a gated delta net."""

    key_heads: Width
    value_heads: Width
    key_dim: Width
    value_dim: Width
    conv: Width = 4


class Kda(Section):
    """The heads of Kimi delta attention."""

    heads: Width
    head_dim: Width
    conv: Width = 4
    full_rank_gate: bool = False


class Mamba(Section):
    """The heads and state of Mamba-2."""

    heads: Width
    head_dim: Width
    groups: Width = 8
    state: Width = 128
    conv: Width = 4
