"""How long a kernel takes on a device. Sizes may be arrays."""

import numpy as np

from sim.spec.device import Device
from sim.spec.software import Software
from sim.spec.training import DTYPE_BYTES
from sim.workload.kernel import Amount, FlashAttention, Gemm, Kernel

_USABLE_ON_CHIP = 0.5  # the other half buffers what streams past
_WIDEST_PLAIN_HEAD = 128  # beyond it, the backward pass's accumulators force smaller blocks


def ideal_time(kernel: Kernel, device: Device) -> Amount:
    peak = device.peak(kernel.shape.dtype if kernel.shape else "bf16")
    return np.maximum(kernel.flops / peak, kernel.bytes / device.memory_bandwidth)


def kernel_time(kernel: Kernel, device: Device, software: Software) -> Amount:
    """For an expert's kernel, the time that one expert adds; see `fixed_time`."""
    if software.exact:
        return ideal_time(kernel, device)
    shape, costs, training = kernel.shape, software.costs, device.in_training
    if shape is None:
        return np.maximum(
            curve_time(kernel, device) / costs.elementwise_efficiency, ideal_time(kernel, device)
        )
    rate = training.matrix_rate_fp8 if shape.dtype == "fp8" else training.matrix_rate
    if isinstance(shape, Gemm):
        rate *= costs.expert_gemm_efficiency if kernel.per_expert else costs.gemm_efficiency
    else:
        rate *= costs.attention_efficiency * (
            training.portable_attention_rate if software.portable_attention else 1
        )
    return np.maximum(curve_time(kernel, device, rate), ideal_time(kernel, device))


def fixed_time(kernel: Kernel, device: Device, software: Software) -> float:
    """The device's time to start and drain the kernel's launches, whatever their size."""
    return 0.0 if software.exact else kernel.launches * device.curves.kernel_time


def reread_bytes(shape: Gemm, device: Device) -> Amount:
    """Operands that are read again because the on-chip memory holds only a part of the problem.

    The cheaper of two plans: hold a square block of fp32 sums and stream both operands past it, or hold
    a panel of one operand and stream the other.
    """
    room = _USABLE_ON_CHIP * device.on_chip_memory
    depth = shape.k * DTYPE_BYTES[shape.dtype]
    left, right = shape.m * depth, shape.n * depth
    side = (room / DTYPE_BYTES["fp32"]) ** 0.5
    by_blocks = left * _beyond_one(shape.n / side) + right * _beyond_one(shape.m / side)
    by_panels = np.maximum(left, right) * _beyond_one(np.minimum(left, right) / room)
    return shape.batch * np.minimum(by_blocks, by_panels)


def curve_time(kernel: Kernel, device: Device, rate: float = 1.0) -> Amount:
    """The time by the device's curves alone: no fixed time. `rate` scales its arithmetic."""
    shape, moved = kernel.shape, kernel.bytes + kernel.extra_bytes
    if isinstance(shape, Gemm):
        compute = _gemm_compute_time(shape, device)
        moved = moved + reread_bytes(shape, device)
    elif isinstance(shape, FlashAttention):
        compute = _attention_compute_time(shape, device)
    else:
        compute = kernel.vector_flops / device.vector_peak
    memory, knee = streaming_time(moved, device), device.curves.knee
    return ((compute / rate) ** knee + memory**knee) ** (1 / knee)


def streaming_time(moved: Amount, device: Device) -> Amount:
    return moved / (device.memory_bandwidth * device.curves.sustained_bandwidth)


def _gemm_compute_time(shape: Gemm, device: Device) -> Amount:
    curves, units = device.curves, device.compute_units
    # Edges are padded to half a tile, since libraries carry narrower kernels for them.
    half = curves.tile / 2
    tiles = shape.batch * np.ceil(shape.m / half) * np.ceil(shape.n / half) / 4
    waves = shape.group * tiles / units / shape.slices
    waves = waves + curves.wave_loss * (np.ceil(waves) - waves)
    fill = curves.pipeline_fill * DTYPE_BYTES["bf16"] / DTYPE_BYTES[shape.dtype]
    wave_flops = 2 * units * curves.tile**2 * (shape.k + fill * (shape.k > 0))
    rate = _sustained_rate(shape.dtype, device) * _only_if(shape.group > 1, curves.grouped_rate)
    return waves * shape.slices / shape.group * wave_flops / rate


def _attention_compute_time(shape: FlashAttention, device: Device) -> Amount:
    curves = device.curves
    rate = np.minimum(_sustained_rate(shape.dtype, device) * curves.attention_rate, device.peak(shape.dtype))
    width = shape.qk_dim + shape.v_dim
    if shape.backward:
        width = 2 * width + shape.qk_dim  # the scores are worked out again
        wide = shape.qk_dim > _WIDEST_PLAIN_HEAD
        rate = rate * curves.backward_rate * _only_if(wide, curves.wide_head_rate)
    # One block's softmax runs beside another's products, and hides only in part.
    pair_time = np.hypot(2 * width / rate, curves.softmax_flops / device.vector_peak)
    # A compute unit takes a block of one head's queries, so few heads leave units idle.
    waves = shape.heads * np.ceil(shape.queries / curves.tile) / device.compute_units
    waves = np.maximum(waves + curves.attention_tail, 1) * (waves > 0)
    keys = shape.pairs / np.maximum(shape.queries, 1) + curves.attention_fill
    return waves * device.compute_units * curves.tile * keys * pair_time


def _sustained_rate(dtype: str, device: Device) -> float:
    if dtype == "fp8" and device.flops.fp8:
        return device.flops.fp8 * device.curves.sustained_peak_fp8
    return device.peak(dtype) * device.curves.sustained_peak


def _beyond_one(passes: Amount) -> Amount:
    return (passes - 1) * (passes > 1)


def _only_if(condition: Amount, factor: float) -> Amount:
    """`factor` where the condition holds and 1 elsewhere; on scalars far quicker than np.where."""
    return 1 + (factor - 1) * condition
