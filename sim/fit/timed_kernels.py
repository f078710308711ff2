"""The kernels that a measured time stands for."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sim.formats.kernel_timings import Timings
from sim.hardware.flash_attention import FlashAttention
from sim.hardware.gemm import Gemm
from sim.hardware.kernel import Amount, Kernel
from sim.spec.number_formats import BF16, FORMATS, FP8, FP32, NumberFormat


@dataclass(frozen=True, eq=False)
class Timed:
    """Measurements as kernels whose sizes are arrays, with an entry for each measurement."""

    timings: Timings
    kernels: tuple[Kernel, ...]
    at_training_size: NDArray[np.bool_]
    experts: Amount = 1
    # Streaming work that the times include and the curves must not absorb: its name and its least bytes.
    side_work: str | None = None
    side_bytes: Amount = 0.0


def as_kernels(timings: Timings) -> Timed:
    """The GEMM or attention kernels that the timings measured, with FLOPs and bytes [measurement]."""
    return {"gemm": _plain, "grouped_gemm": _grouped, "attention": _attention}[timings.kind](timings)


def _plain(timings: Timings) -> Timed:
    m, n, k = (timings.sizes[name] for name in "mnk")
    kernel = _gemm(Gemm(m, n, k, _format(timings)), accumulates=timings.operation == "wgrad")
    large = (m >= 1024) & (np.minimum(n, k) >= 512)
    return Timed(
        timings, (kernel,), large, side_work=_quantisation(timings), side_bytes=_quantised_bytes(m * k)
    )


def _grouped(timings: Timings) -> Timed:
    experts, rows, n, k = (timings.sizes[name] for name in ("experts", "rows_per_expert", "n", "k"))
    number, large = _format(timings), rows >= 32
    group: Amount = experts
    side_work, side_bytes = _quantisation(timings), _quantised_bytes(experts * rows * k)
    if timings.operation == "batched":
        shapes, group = [Gemm(rows, n, k, number, batch=group)], 1
    elif timings.operation == "expert_ffn":
        shapes = [Gemm(rows, 2 * n, k, number, group=group), Gemm(rows, k, n, number, group=group)]
        # Rows are copied on the way in and out, and the gate turns two columns into one.
        side_work, side_bytes = f"{timings.dtype} permutation and gate", 2 * experts * rows * (4 * k + 3 * n)
    else:
        sizes = {"fwd": (rows, n, k), "dgrad": (rows, k, n), "wgrad": (n, k, rows)}[timings.operation]
        shapes = [Gemm(*sizes, number, group=group)]
    kernels = tuple(_gemm(shape, accumulates=timings.operation == "wgrad") for shape in shapes)
    return Timed(timings, kernels, large, group, side_work, side_bytes)


def _attention(timings: Timings) -> Timed:
    sizes: dict[str, Amount] = dict(timings.sizes)
    length, qk_dim, v_dim = sizes["seq_len"], sizes["head_dim"], sizes["v_head_dim"]
    number, backward = _format(timings), timings.operation == "bwd"
    heads = sizes["batch"] * sizes["heads"]
    pairs = length * (length + 1) / 2 if timings.causal else length**2
    head_bytes = sizes["batch"] * length * number.bytes
    queries = head_bytes * sizes["heads"] * qk_dim
    outputs = head_bytes * sizes["heads"] * v_dim
    keys_and_values = head_bytes * sizes["kv_heads"] * (qk_dim + v_dim)
    passes = 2 if backward else 1
    kernel = Kernel(
        "attention",
        "attention",
        bytes=passes * (queries + outputs + keys_and_values),
        flops=passes * 2 * heads * pairs * (qk_dim + v_dim),
        shape=FlashAttention(heads, length, pairs, qk_dim, v_dim, number, backward),
    )
    # An inference kernel rotates its inputs in place, and writes keys and values to a cache as well.
    side_work = "rotation" if timings.prepares_input else None
    side_bytes = 2 * queries + 3 * keys_and_values
    return Timed(timings, (kernel,), length >= 1024, side_work=side_work, side_bytes=side_bytes)


def _gemm(shape: Gemm, *, accumulates: bool) -> Kernel:
    size = shape.format.bytes
    outputs = shape.batch * shape.m * shape.n
    output_size = max(size, BF16.bytes)
    return Kernel(
        "gemm",
        "gemm",
        bytes=shape.batch * (shape.m + shape.n) * shape.k * size + outputs * output_size,
        flops=2 * outputs * shape.k,
        extra_bytes=outputs * (2 * FP32.bytes - output_size) if accumulates else 0.0,
        shape=shape,
    )


def _format(timings: Timings) -> NumberFormat:
    return FORMATS[timings.dtype.removesuffix("_block")]


def _quantisation(timings: Timings) -> str | None:
    return (
        f"{timings.dtype} quantisation"
        if timings.prepares_input and _format(timings).quantized_from
        else None
    )


def _quantised_bytes(elements: Amount) -> Amount:
    return elements * (BF16.bytes + FP8.bytes)
