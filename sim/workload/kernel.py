"""The units of work that operators are made of."""

from dataclasses import dataclass, replace
from typing import Any, Literal

# A number, or an array with one entry for each expert's row count.
Amount = Any
Phase = Literal["forward", "backward", "recompute", "optimizer"]


@dataclass(frozen=True, slots=True)
class Gemm:
    """`batch` products [m, k] x [k, n]."""

    m: Amount
    n: Amount
    k: Amount
    dtype: str
    batch: float = 1
    group: int = 1  # experts that share this launch; the sizes are one expert's
    slices: int = 1  # run one after another, to overlap a collective


@dataclass(frozen=True, slots=True)
class FlashAttention:
    heads: float  # times the sequences of the micro-batch
    queries: float
    pairs: float  # query-key pairs that one head keeps
    qk_dim: int
    v_dim: int
    dtype: str
    backward: bool = False


@dataclass(frozen=True, slots=True)
class Kernel:
    """Work on one device. A `per_expert` kernel is given for one row; `for_rows` makes it one expert's."""

    name: str
    family: str
    bytes: Amount  # the lower bound: each input and output crosses HBM once
    flops: Amount = 0.0  # of matrix products, as executed
    vector_flops: Amount = 0.0
    extra_bytes: Amount = 0.0  # unfused intermediates, casts, transposes and accumulation
    shape: Gemm | FlashAttention | None = None
    launches: float = 1
    phase: Phase = "forward"
    per_expert: bool = False
    graphable: bool = True  # its shapes are static, so a partial CUDA graph can hold it
    weight_gradient: bool = False
    weight_bytes: float = 0.0  # a per-expert kernel moves these too, however few rows it has
    weight_extra_bytes: float = 0.0

    def for_rows(self, rows: Amount) -> "Kernel":
        shape = self.shape
        if isinstance(shape, Gemm):
            m, k = (shape.m, rows) if self.weight_gradient else (rows, shape.k)
            shape = Gemm(m, shape.n, k, shape.dtype, shape.batch, shape.group)
        weight_passes = rows > 0  # 1 or 0, for each expert: one without rows leaves its weights unread
        return replace(
            self,
            bytes=self.bytes * rows + self.weight_bytes * weight_passes,
            extra_bytes=self.extra_bytes * rows + self.weight_extra_bytes * weight_passes,
            flops=self.flops * rows,
            vector_flops=self.vector_flops * rows,
            shape=shape,
            weight_bytes=0.0,
            weight_extra_bytes=0.0,
        )
