"""How long a kernel takes on a device, in seconds. Sizes may be arrays."""

import numpy as np

from sim.hardware.kernel import Amount, Kernel
from sim.spec.device import Device
from sim.spec.number_formats import BF16, NumberFormat
from sim.spec.software import Software


def ideal_time(kernel: Kernel, device: Device) -> Amount:
    """The plain roofline: the larger of FLOPs over the peak and least bytes over the bandwidth."""
    peak = device.peak((kernel.shape.format if kernel.shape else BF16).peak)
    return np.maximum(kernel.flops / peak, kernel.bytes / device.memory_bandwidth)


def kernel_time(kernel: Kernel, device: Device, software: Software) -> Amount:
    """The kernel's time in a training job, without `fixed_time`. It is never below the roofline."""
    if software.exact:
        return ideal_time(kernel, device)
    if (shape := kernel.shape) is None:
        seconds = curve_time(kernel, device) / software.costs.elementwise_efficiency
    else:
        training = device.in_training
        rate = training.matrix_rate_fp8 if shape.format.quantized_from else training.matrix_rate
        seconds = curve_time(kernel, device, rate * shape.efficiency(device, software))
    return np.maximum(seconds, ideal_time(kernel, device))


def fixed_time(kernel: Kernel, device: Device, software: Software) -> float:
    """The device's time to start and drain the kernel's launches, whatever their size."""
    return 0.0 if software.exact else kernel.launches * device.curves.kernel_time


def curve_time(kernel: Kernel, device: Device, rate: float = 1.0) -> Amount:
    """The time by the device's curves alone, without `fixed_time`. `rate` scales its arithmetic."""
    moved = kernel.bytes + kernel.extra_bytes
    if shape := kernel.shape:
        compute, moved = shape.compute_time(device), moved + shape.reread_bytes(device)
    else:
        compute = kernel.vector_flops / device.vector_peak
    memory, knee = streaming_time(moved, device), device.curves.knee
    return ((compute / rate) ** knee + memory**knee) ** (1 / knee)


def streaming_time(moved: Amount, device: Device) -> Amount:
    """The time to move this many bytes through HBM at its sustained bandwidth."""
    return moved / (device.memory_bandwidth * device.curves.sustained_bandwidth)


def sustained_rate(operands: NumberFormat, device: Device) -> float:
    """The FLOP/s that the matrix units keep up in this format."""
    quantized = operands.quantized_from and device.flops.of(operands.peak)
    share = device.curves.sustained_peak_fp8 if quantized else device.curves.sustained_peak
    if operands.peak == "fp4":
        share = device.curves.sustained_peak_fp4 or share
    return device.peak(operands.peak) * share * operands.gemm_rate


def only_if(condition: Amount, factor: float) -> Amount:
    """`factor` where the condition holds and 1 elsewhere; on scalars far quicker than np.where."""
    return 1 + (factor - 1) * condition
