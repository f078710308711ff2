"""Calibrates on three runs of each sweep of eight or more layouts, and reports the error on the rest.

Usage: python benchmarks/calibration.py DATA [--draws N], where DATA/runs holds runs.jsonl.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from sim.fit.calibrate import calibrate
from sim.fit.measurements import Measurements
from sim.fit.scoring import LARGE_SWEEP
from sim.fit.validate import validate
from sim.formats.runs import MeasuredRun, read_runs

GIVEN = 3


def errors_on_the_rest(runs: list[MeasuredRun], seed: int) -> tuple[float, float]:
    """Before and after calibrating on runs drawn at random."""
    given = random.Random(seed).sample(runs, GIVEN)
    rest = [run for run in runs if run not in given]
    profile = calibrate(Measurements(given)).profile
    before, after = (validate(rest, profile=each).summary["mean_abs_error"] for each in (None, profile))
    return before, after


def report(data: Path, draws: int) -> None:
    sweeps = defaultdict(list)
    for run in read_runs(data / "runs" / "runs.jsonl"):
        sweeps[run.sweep].append(run)
    by_source = defaultdict(list)
    print("| Sweep | Layouts | Preset | Calibrated on three |\n|---|--:|--:|--:|")
    for name, runs in sweeps.items():
        if name and len(runs) >= LARGE_SWEEP:
            before, after = _means([errors_on_the_rest(runs, seed) for seed in range(draws)])
            by_source[runs[0].source].append((before, after))
            print(f"| {name} | {len(runs)} | {before:.1%} | {after:.1%} |", flush=True)
    before, after = _means([_means(pairs) for pairs in by_source.values()])
    print(f"| Mean over sources | | {before:.1%} | {after:.1%} |")


def _means(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    return fmean(pair[0] for pair in pairs), fmean(pair[1] for pair in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=3, help="choices of the three runs, for each sweep")
    arguments = parser.parse_args()
    report(arguments.data, arguments.draws)


if __name__ == "__main__":
    main()
