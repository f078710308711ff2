"""How long a kernel takes on a device. Sizes may be arrays."""

import numpy as np

from sim.spec.device import Device
from sim.spec.software import Software
from sim.workload.kernel import Amount, FlashAttention, Gemm, Kernel


def ideal_time(kernel: Kernel, device: Device) -> Amount:
    peak = device.peak(kernel.shape.dtype if kernel.shape else "bf16")
    return np.maximum(kernel.flops / peak, kernel.bytes / device.memory_bandwidth)


def kernel_time(kernel: Kernel, device: Device, software: Software) -> Amount:
    """For an expert's kernel, the time that one expert adds; see `fixed_time`."""
    if software.exact:
        return ideal_time(kernel, device)
    costs, shape, moved = software.costs, kernel.shape, kernel.bytes + kernel.extra_bytes
    if isinstance(shape, Gemm):
        seconds = gemm_time(shape, moved, device) / costs.gemm_efficiency
    elif isinstance(shape, FlashAttention):
        seconds = attention_time(shape, moved, device) / costs.attention_efficiency
    else:
        seconds = streaming_time(moved, kernel.vector_flops, device) / costs.elementwise_efficiency
    return np.maximum(seconds, ideal_time(kernel, device))


def fixed_time(kernel: Kernel, device: Device, software: Software) -> float:
    """The device's time to start and drain the kernel's launches, whatever their size."""
    return 0.0 if software.exact else kernel.launches * device.curves.kernel_time


def reread_bytes(shape: Gemm, device: Device) -> Amount:
    """Operands that are read again because the on-chip memory holds only a block of the product."""
    return 0.0


def gemm_time(shape: Gemm, moved: Amount, device: Device) -> Amount:
    curves = device.curves
    sustained = curves.sustained_peak_fp8 if shape.dtype == "fp8" else curves.sustained_peak
    padded = np.ceil(shape.m / curves.tile) * np.ceil(shape.n / curves.tile) * curves.tile**2
    compute = 2 * shape.batch * padded * shape.k / (device.peak(shape.dtype) * sustained)
    return np.maximum(compute, streaming_time(moved + reread_bytes(shape, device), 0.0, device))


def attention_time(shape: FlashAttention, moved: Amount, device: Device) -> Amount:
    curves = device.curves
    flops = 2 * shape.heads * shape.pairs * (shape.qk_dim + shape.v_dim) * (2.5 if shape.backward else 1)
    sustained = curves.attention_backward_peak if shape.backward else curves.attention_peak
    return np.maximum(flops / (device.peak(shape.dtype) * sustained), streaming_time(moved, 0.0, device))


def streaming_time(moved: Amount, vector_flops: Amount, device: Device) -> Amount:
    bandwidth = device.memory_bandwidth * device.curves.sustained_bandwidth
    return np.maximum(moved / bandwidth, vector_flops / device.vector_peak)
