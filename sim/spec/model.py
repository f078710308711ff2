"""The shape of a transformer."""

from contextlib import suppress
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from sim.spec import limits
from sim.spec.mixers import LINEAR_MIXERS, Compressed, DeltaNet, Indexer, Kda, Mamba, Mixer, Mla, Width
from sim.spec.section import AnyCase, Section
from sim.spec.units import Count, CountOrZero, parse_count

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
# The keys of `model.rope` that each kind of scaling reads.
SCALING_KEYS = {
    "none": (),
    "linear": ("factor",),
    "llama3": ("factor", "original_positions", "low_freq_factor", "high_freq_factor"),
    "yarn": (
        "factor",
        "original_positions",
        "beta_fast",
        "beta_slow",
        "mscale",
        "mscale_all_dim",
        "truncate",
    ),
}


class Moe(Section):
    """The experts and the router of the MoE layers."""

    experts: Annotated[Count, Field(le=limits.EXPERTS)]
    top_k: Count
    expert_hidden: Width
    shared_hidden: CountOrZero = Field(0, description="All shared experts together")
    dense_layers: CountOrZero = Field(0, description="The leading layers that have a plain FFN")
    dense_at: tuple[CountOrZero, ...] = Field((), description="Further layers, from 0, with a plain FFN")
    groups: Annotated[Count, Field(le=limits.ROUTER_GROUPS)] | None = None
    top_groups: Count | None = None
    latent: Width | None = Field(
        None, description="The width that routed experts read and write; default: hidden"
    )
    branch_norms: bool = Field(False, description="The shared and the routed experts have norms of their own")
    # The rest cost nothing; an export needs them to train the same model.
    score_function: Annotated[Literal["softmax", "sigmoid", "sqrtsoftplus"], AnyCase] = "softmax"
    normalize_top_k: bool = Field(True, description="The chosen experts' weights are scaled to sum to 1")
    scaling_factor: Positive = Field(1.0, description="Multiplies the chosen experts' weights")
    expert_bias: bool = Field(False, description="A bias on each score balances the load")
    aux_loss_coeff: NotNegative = Field(0.0, description="The weight of the balancing loss")
    seq_aux_loss: bool = Field(False, description="The balancing loss is taken over each sequence")
    shared_gate: bool = Field(False, description="A gate weighs the shared experts' output")


class Rope(Section):
    """The frequencies of rotary embeddings. They cost nothing; an export needs them."""

    theta: Annotated[float, Field(ge=1)] = Field(10000.0, description="The base of the frequencies")
    percent: Annotated[float, Field(ge=0, le=1)] = Field(1.0, description="The share of a head that turns")
    scaling: Annotated[Literal["none", "linear", "llama3", "yarn"], AnyCase] = "none"
    factor: Positive | None = None
    original_positions: Count | None = Field(None, description="The context before it was extended")
    low_freq_factor: Positive | None = None
    high_freq_factor: Positive | None = None
    beta_fast: Positive | None = None
    beta_slow: Positive | None = None
    mscale: NotNegative | None = None
    mscale_all_dim: NotNegative | None = None
    truncate: bool | None = Field(None, description="YaRN's correction range is rounded to whole dimensions")

    @model_validator(mode="after")
    def _keys_suit_the_scaling(self) -> Self:
        if self.scaling != "none" and self.factor is None:
            raise ValueError(f"scaling: {self.scaling} needs a factor")
        for scaling, keys in SCALING_KEYS.items():
            for key in keys:
                if getattr(self, key) is not None and key not in SCALING_KEYS[self.scaling]:
                    raise ValueError(
                        f"'{key}' belongs to scaling: {scaling}, not {self.scaling}; set it to null"
                    )
        return self


class Window(Section):
    """Attention over the last `size` tokens, and the layers that keep full attention."""

    size: Count
    full_every: Count | None = Field(None, description="Every Nth layer, from 1, has full attention")
    full_at: tuple[CountOrZero, ...] = Field((), description="Further layers, from 0, with full attention")
    chunked: bool = Field(False, description="Attend within fixed chunks instead of a sliding window")
    full_head_dim: Width | None = Field(None, description="In layers with full attention, if it differs")
    full_kv_heads: Width | None = Field(None, description="In layers with full attention, if it differs")
    full_keys_as_values: bool = Field(False, description="Layers with full attention have no value matrix")


class LayerSpec(NamedTuple):
    """A kind of layer: the names of its mixer and its FFN, and what else sets it apart."""

    mixer: str
    ffn: str
    window: Window | None = None
    ratio: int = 0  # the keys in a pool of compressed attention
    bank: int = 0  # the tensors that attention residuals mix


class Model(Section):
    """The shape of a decoder-only transformer."""

    name: str | None = None
    layers: Annotated[Count, Field(le=limits.LAYERS)]
    hidden: Width
    heads: Width
    kv_heads: Width = Field(0, description="Default: heads")
    head_dim: Width = Field(0, description="Default: hidden / heads")
    ffn_hidden: Width | None = None
    gated: bool = True
    vocab: Width
    tied_embeddings: bool = False
    dropout: bool = False
    mtp_layers: Annotated[CountOrZero, Field(le=64)] = 0
    window: Window | None = None
    mla: Mla | None = None
    moe: Moe | None = None
    mixers: tuple[Annotated[Mixer, AnyCase], ...] = Field(
        (), description="By layer, repeating; default: attention"
    )
    ffns: tuple[Annotated[Literal["mlp", "moe", "none"], AnyCase], ...] = Field(
        (), description="By layer, repeating; default: as `moe` says"
    )
    indexer: Indexer | None = None
    compressed: Compressed | None = None
    delta_net: DeltaNet | None = None
    kda: Kda | None = None
    mamba: Mamba | None = None
    attention_gate: bool = Field(False, description="A gate on the output of attention or MLA")
    no_rope: bool = Field(False, description="Attention has no rotary step")
    hyper_connections: Annotated[Count, Field(le=64)] = Field(1, description="The streams of the residual")
    attention_residual_block: Count | None = Field(None, description="Layers whose sum joins the bank as one")
    mtp_shared: bool = Field(False, description="All MTP layers have the same weights")
    left_out: tuple[str, ...] = Field((), description="Parts that are not simulated, such as a vision tower")
    norm: Annotated[Literal["rms", "layer"], AnyCase] = "rms"
    norms_per_layer: Literal[2, 4] = 2
    qk_norm: bool = False
    qkv_bias: bool = False
    output_bias: bool = Field(False, description="On attention's output projection")
    ffn_bias: bool = Field(False, description="On every FFN and expert")
    position_embeddings: CountOrZero = Field(0, description="Rows of a learned position table")
    # The rest cost nothing; an export needs them to train the same model.
    norm_epsilon: Positive = 1e-5
    rope: Rope = Field(default_factory=Rope)
    other_features: tuple[str, ...] = Field((), description="What the model has that no key describes")

    @classmethod
    def with_defaults(cls, data: dict[str, Any]) -> dict[str, Any]:
        """The keys, with `kv_heads` and `head_dim` filled in."""
        with suppress(KeyError, ValueError, ZeroDivisionError):  # the fields report these themselves
            heads = parse_count(data["heads"])
            if heads > 0:
                return {"kv_heads": heads, "head_dim": max(1, parse_count(data["hidden"]) // heads)} | data
        return data

    def layer_spec(self, layer: int) -> LayerSpec:
        """The kind of a layer, from 0. An MTP layer, after the last, has the last attention and FFN."""
        if layer >= self.layers:
            specs = [self.layer_spec(each) for each in reversed(range(self.layers))]
            last = next((each for each in specs if each.mixer not in (*LINEAR_MIXERS, "none")), specs[0])
            ratios = self.compressed.ratios if self.compressed else ()
            ratio = ratios[layer] if layer < len(ratios) else last.ratio
            return LayerSpec(last.mixer.removesuffix("-shared"), self._ffn(layer), last.window, ratio)
        mixer = self.mixers[layer % len(self.mixers)] if self.mixers else "attention"
        window = self.window if mixer == "attention" and self.is_windowed(layer) else None
        ratios = self.compressed.ratios if self.compressed and mixer == "compressed" else (0,)
        bank = self.residual_streams(layer + 1) if self.attention_residual_block else 0
        return LayerSpec(mixer, self._ffn(layer), window, ratios[layer % len(ratios)], bank)

    def residual_streams(self, layers: int) -> int:
        """The tensors of [tokens, hidden] that pass on after so many layers."""
        if block := self.attention_residual_block:
            return 1 + -(-layers // block)  # the embedding, and each block that has begun
        return self.hyper_connections

    def is_moe(self, layer: int) -> bool:
        """Whether this layer has experts."""
        return self._ffn(layer) == "moe"

    def _ffn(self, layer: int) -> str:
        last, moe = min(layer, self.layers - 1), self.moe
        if not self.ffns:
            return "moe" if moe and last >= moe.dense_layers and last not in moe.dense_at else "mlp"
        candidates = range(last, -1, -1) if layer > last else (layer,)
        return next(
            (ffn for each in candidates if (ffn := self.ffns[each % len(self.ffns)]) != "none"), "none"
        )

    def is_windowed(self, layer: int) -> bool:
        """Whether this layer attends only within the window."""
        layer, window = min(layer, self.layers - 1), self.window
        if window is None or layer in window.full_at:
            return False
        return window.full_every is None or (layer + 1) % window.full_every != 0

    @property
    def moe_layers(self) -> list[int]:
        """The numbers of the layers with experts, without MTP layers."""
        moe = self.moe
        if self.ffns:
            return list(filter(self.is_moe, range(self.layers)))
        return sorted(set(range(moe.dense_layers, self.layers)).difference(moe.dense_at)) if moe else []

    @property
    def has_dense_ffn(self) -> bool:
        """Whether any layer has a plain FFN."""
        return "mlp" in self.ffns[: self.layers] if self.ffns else len(self.moe_layers) < self.layers

    @property
    def expert_width(self) -> int:
        """The values in a row that a routed expert receives."""
        return (self.moe and self.moe.latent) or self.hidden

    @property
    def rotary(self) -> bool:
        """Whether it has rotary embeddings: not with dropout or a position table, as in GPT-2."""
        return not (self.no_rope or self.dropout or self.position_embeddings)
