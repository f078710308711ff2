"""Fits the devices' kernel curves, writes them into the presets, and reports the error on held-out shapes.

Usage: python benchmarks/fit_kernels.py DATA, where DATA/kernels holds gemm.csv, grouped_gemm.csv and
attention.csv.
"""

import argparse
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from preset_files import microseconds, rounded, update_preset

from sim.fit.kernels import RANGES, fit_curves, predict, with_curves
from sim.fit.timed_kernels import as_kernels
from sim.formats.kernel_timings import COLUMNS, Timings, timings_in
from sim.formats.tables import Table, read_table
from sim.hardware.roofline import ideal_time
from sim.loading import RESOLVER
from sim.spec import presets
from sim.spec.arrays import Floats
from sim.spec.curves import Curves
from sim.spec.device import Device

KINDS = ("gemm", "grouped_gemm", "attention")


@dataclass(frozen=True)
class Plan:
    preset: str
    measured_as: str  # the tables' name for it
    relative: str | None = None  # whose fitted curves it starts from; otherwise the generic ones
    free: tuple[str, ...] = tuple(RANGES)


PLANS = (
    Plan("a100-80gb", "A100-SXM-80GB"),
    Plan("h100", "H100-SXM"),
    Plan("h200", "H200-SXM", "h100"),
    Plan("h800", "H800", "h100", ("sustained_peak_fp8", "grouped_rate")),  # its GEMM timings are all fp8
    Plan("h20", "H20"),
    Plan("b200", "B200"),
    Plan("gb200", "GB200", "b200"),
    Plan("gb300", "GB300", "gb200"),
    Plan("mi300x", "MI300X"),
)

# cuDNN on an H100, in TFLOP/s at 1k to 16k tokens, for 16k tokens in all and heads 2048 wide together:
# Shah et al. 2024, "FlashAttention-3", charts of forward and backward speed. Keys: pass, causal, head width.
CUDNN_H100 = {
    ("fwd", True, 128): (410, 484, 518, 529, 539),
    ("fwd", False, 128): (574, 617, 609, 600, 595),
    ("bwd", False, 128): (408, 465, 499, 518, 516),
    ("bwd", False, 64): (348, 395, 417, 432, 433),
}
# Seconds for one layer of DeepSeek-V3 on 4,096 tokens, from train.json in deepseek-ai/profile-data.
DEEPSEEK_H800 = {"fwd": 1.237e-3, "bwd": 4.254e-3}


def fit_devices(data: Path) -> dict[str, Device]:
    """Write each measured device's curves into its preset, and print the held-out errors."""
    tables = [read_table(data / "kernels" / f"{kind}.csv", COLUMNS) for kind in KINDS]
    devices: dict[str, Device] = {}
    checked: dict[str, Device] = {}  # fitted without the held-out shapes, as are their relatives
    errors: dict[tuple[str, str], list[Floats]] = defaultdict(list)
    for plan in PLANS:
        timings = [group for table in tables for group in _timings(table, plan)] + _published(plan)
        partial = _fit(plan, [group.take(~_held_out(group)) for group in timings], checked)
        checked[plan.preset] = partial.device
        for group in filter(len, (group.take(_held_out(group)) for group in timings)):
            for row in (plan.preset, "all"):
                errors[row, _label(group)].append(_errors(partial, group))
        devices[plan.preset] = _fit(plan, timings, devices).device
        _write(plan, devices[plan.preset].curves)
    _print_table(errors)
    return devices


def _timings(table: Table, plan: Plan) -> Iterator[Timings]:
    # The A100 SXM's attention and expert rows time inference kernels that are far slower than those used in
    # training, so its PCIe sibling's stand in.
    borrowed = plan.preset == "a100-80gb" and "m" not in table.names
    table = table.take(table.text("device") == ("A100-PCIe-80GB" if borrowed else plan.measured_as))
    for source in sorted(set(table.text("source").tolist())):
        for group in timings_in(table.take(table.text("source") == source)):
            operation = "wgrad" if source == "simumax_wgrad" else group.operation
            yield replace(
                group, source=source, operation=operation, prepares_input=source == "aiconfigurator"
            )


def _published(plan: Plan) -> list[Timings]:
    """Training kernels for the H100, of which the tables hold no backward pass."""
    if plan.preset != "h100":
        return []
    lengths = 1024.0 * 2 ** np.arange(5)
    groups = []
    for (operation, causal, width), rates in CUDNN_H100.items():
        flops = 4 * 16384 * lengths * 2048 * (0.5 if causal else 1) * (2.5 if operation == "bwd" else 1)
        sizes = {"seq_len": lengths, "batch": 16384 / lengths, "heads": 2048 / width}
        group = _attention("flashattention-3", operation, flops / rates / 1e12, sizes, width, width)
        groups.append(replace(group, causal=causal))
    for operation, seconds in DEEPSEEK_H800.items():
        sizes = {"seq_len": 4096, "batch": 1, "heads": 128}
        groups.append(_attention("deepseek", operation, np.array([seconds]), sizes, 192, 128))
    return groups


def _attention(
    source: str, operation: str, seconds: Floats, sizes: dict[str, object], qk_dim: int, v_dim: int
) -> Timings:
    sizes = sizes | {"kv_heads": sizes["heads"], "head_dim": qk_dim, "v_head_dim": v_dim}
    arrays = {name: np.full(len(seconds), value, dtype=float) for name, value in sizes.items()}
    return Timings("attention", operation, "bf16", arrays, seconds, source, np.arange(len(seconds)))


def _held_out(group: Timings) -> NDArray[np.bool_]:
    """A quarter of the shapes, and the same ones for every device, dtype and pass."""
    shapes = np.column_stack([group.sizes[name] for name in sorted(group.sizes)]).astype(int).tolist()
    return np.array([zlib.crc32(str(shape).encode()) % 4 == 0 for shape in shapes])


@dataclass(frozen=True)
class KernelFit:
    device: Device  # with the fitted curves
    values: dict[str, float]


def _fitted(device: Device, timings: Sequence[Timings], free: Sequence[str]) -> KernelFit:
    values = fit_curves(device, timings, free).values
    return KernelFit(with_curves(device, values), values)


def _fit(plan: Plan, timings: Sequence[Timings], fitted: dict[str, Device]) -> KernelFit:
    device = Device.model_validate(RESOLVER.lay_over({}, plan.preset, presets.FOLDERS["device"], "device"))
    device = with_curves(device, dict(fitted[plan.relative].curves if plan.relative else Curves()))
    timings = [group for group in timings if len(group)]
    result = _fitted(device, timings, plan.free)
    if plan.relative or any(group.kind != "attention" and "fp8" not in group.dtype for group in timings):
        return result
    # With only fp8 GEMMs to go by, 16-bit ones are taken to come as near their peak.
    device = with_curves(device, {"sustained_peak": result.device.curves.sustained_peak_fp8})
    return _fitted(device, timings, [name for name in plan.free if name != "sustained_peak"])


def _label(group: Timings) -> str:
    return (
        "attention backward"
        if group.operation == "bwd"
        else group.kind.replace("_", " ").replace("gemm", "GEMM")
    )


def _errors(fit: KernelFit, group: Timings) -> Floats:
    """Three rows: the plain roofline's errors, the curves' errors, and 1 for a shape of training size."""
    timed = as_kernels(group)
    roofline = timed.experts * sum(ideal_time(kernel, fit.device) for kernel in timed.kernels)
    predicted = np.array([roofline, predict(timed, fit.device, fit.values)])
    return np.vstack([predicted / group.seconds - 1, timed.at_training_size])


def _print_table(errors: dict[tuple[str, str], list[Floats]]) -> None:
    print("| Device | Kernel | Timings held out | Roofline | Curves | Curves, training sizes |")
    print("|---|---|--:|--:|--:|--:|")
    for device, label in sorted(errors, key=lambda row: (row[0] != "all", row[0], row[1].lower())):
        roofline, curves, large = np.hstack(errors[device, label])
        shares = " | ".join(
            f"{np.median(np.abs(part)):.1%}" for part in (roofline, curves, curves[large > 0])
        )
        print(f"| {device} | {label} | {len(curves)} | {shares} |")


def _write(plan: Plan, curves: Curves) -> None:
    values: dict[str, object] = {f"curves.{name}": rounded(getattr(curves, name)) for name in plan.free}
    if "kernel_time" in plan.free:
        values["curves.kernel_time"] = microseconds(curves.kernel_time)
    update_preset(presets.FOLDERS["device"] / f"{plan.preset}.yaml", values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    fit_devices(parser.parse_args().data)


if __name__ == "__main__":
    main()
