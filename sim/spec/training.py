"""Batch, precision, optimizer and recomputation."""

from typing import Annotated, Literal, get_args

from pydantic import Field, field_validator

from sim.spec import limits
from sim.spec.errors import suggestion
from sim.spec.number_formats import FORMATS, NumberFormat
from sim.spec.section import AnyCase, Section
from sim.spec.units import Count

Recomputable = Literal["core_attn", "layernorm", "moe_act", "mla_up_proj", "mlp", "moe", "shared_experts"]
_MODES = ("none", "selective", "full")


class Training(Section):
    """The batch, the number formats, the optimizer and recomputation."""

    seq_len: Annotated[Count, Field(le=limits.SEQUENCE_TOKENS)]
    global_batch: Count = Field(description="In sequences")
    micro_batch: Annotated[Count, Field(le=2**20)] = 1
    precision: Annotated[Literal["fp32", "fp16", "bf16", "fp8"], AnyCase] = "bf16"
    grad_dtype: Annotated[Literal["fp32", "fp16", "bf16"], AnyCase] = "fp32"
    reduce_dtype: Annotated[Literal["fp32", "fp16", "bf16"], AnyCase] | None = Field(
        None, description="Of gradients on the wire; default: grad_dtype"
    )
    optimizer: Annotated[Literal["adamw", "adamw-bf16", "adamw-8bit", "sgd-momentum"], AnyCase] = "adamw"
    recompute: Literal["none", "selective", "full"] | tuple[Recomputable, ...] = "none"
    tokens: Count | None = Field(None, description="For the time to train")

    @field_validator("recompute", mode="before")
    @classmethod
    def _mode_or_modules(cls, value: object) -> object:
        listed = value if isinstance(value, list | tuple) else str(value).replace(",", " ").split()
        words = sorted({str(word).lower() for word in listed}) or ["none"]
        if len(words) == 1 and words[0] in _MODES:
            return words[0]
        for word in words:
            if word in _MODES:
                raise ValueError(f"'{word}' stands alone; a list holds modules such as core_attn")
            if word not in get_args(Recomputable):
                raise ValueError(f"unknown '{word}'; {suggestion(word, _MODES + get_args(Recomputable))}")
        return words

    @property
    def recomputed_modules(self) -> tuple[str, ...]:
        """The modules that run again in the backward pass; none under `full`, which redoes whole layers."""
        if isinstance(self.recompute, tuple):
            return self.recompute
        return ("core_attn",) if self.recompute == "selective" else ()

    @property
    def gemm_format(self) -> NumberFormat:
        """The format of the layers' GEMM operands."""
        return FORMATS[self.precision]

    @property
    def activation_format(self) -> NumberFormat:
        """The format of weights, and of activations between two GEMMs."""
        return self.gemm_format.quantized_from or self.gemm_format

    @property
    def activation_dtype(self) -> str:
        """The name of `activation_format`."""
        return self.activation_format.name

    @property
    def element_bytes(self) -> float:
        """Bytes in an element of a weight or an activation."""
        return self.activation_format.bytes

    @property
    def gradient_bytes(self) -> float:
        """Bytes in an element of the step's gradients."""
        return FORMATS[self.grad_dtype].bytes

    @property
    def optimizer_bytes(self) -> float:
        """Bytes of optimizer state for each parameter, the master copy included."""
        moments = {"adamw": 8, "adamw-bf16": 4, "adamw-8bit": 2, "sgd-momentum": 4}[self.optimizer]
        return moments + self.gemm_format.master_bytes
