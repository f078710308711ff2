"""One DualPipe pair of DeepSeek-V3 against DeepSeek's own profile, so that errors do not merely cancel."""

import argparse
import json
from pathlib import Path
from statistics import fmean

import pandas as pd

import sim
from sim.analysis.timeline import timeline

PP_RANK, LAYERS = 4, 4  # both its stages hold four MoE layers
EXPERT_WORK = ("experts.", "shared.", "moe.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds runs/")
    profile = json.loads((parser.parse_args().data / "runs" / "deepseek_dualpipe_trace.json").read_text())
    result = sim.simulate(sim.load("deepseek-v3", {"routing.load": "balanced"}))  # as it was profiled
    run = result.details.run
    pairs = [action for action in run.program[PP_RANK] if action.halves]
    tasks = [task for task in run.graph.tasks if task.label is pairs[len(pairs) // 2]]
    start, end = tasks[0].start, tasks[-1].end
    spans = timeline(run, [run.world.grid.offsets[PP_RANK]])
    spans = spans[(spans.start_s >= start - 1e-9) & (spans.end_s <= end + 1e-9)]
    spans = spans.assign(ms=(spans.end_s - spans.start_s) * 1e3, name=spans.name.astype(str))
    rows = {"the whole pair": ((end - start) * 1e3, profile["gpu_span_ms"])}
    rows |= _phases(spans[spans.stream == "compute"], profile["ms_per_layer_by_phase"])
    # The backward pass of a dispatch or combine runs the other's kernel.
    for ours, theirs in (
        ("dispatch", ("dispatch(F)", "combine(B)")),
        ("combine", ("combine(F)", "dispatch(B)")),
    ):
        measured = fmean(time for key in theirs for time in profile["all_to_all_transfer_ms_each"][key])
        rows[f"one {ours}"] = spans[spans.name == f"moe.{ours}"].ms.mean(), measured
    print("| Part | Simulated (ms) | Measured (ms) |\n|---|---|---|")
    for name, (simulated, measured) in rows.items():
        print(f"| {name} | {simulated:.1f} | {measured:.1f} |")


def _phases(kernels: pd.DataFrame, measured: dict[str, dict[str, float]]) -> dict[str, tuple[float, float]]:
    experts, forward = kernels.name.str.startswith(EXPERT_WORK), kernels["pass"] == "F"
    parts = {
        "attention and router, forward": (~experts & forward, ["attn(F)"]),
        "attention and router, backward": (~experts & ~forward, ["attn(B)", "attn(W)"]),
        "experts, forward": (experts & forward, ["mlp(F)"]),
        "experts, backward": (experts & ~forward, ["mlp(B)", "mlp(W)"]),
    }
    return {
        f"{name}, a layer": (
            kernels.ms[mine].sum() / LAYERS,
            sum(sum(measured[key].values()) for key in keys),
        )
        for name, (mine, keys) in parts.items()
    }


if __name__ == "__main__":
    main()
