"""Fits the GPU software profiles, and how devices behave in training, to published runs.

Gauss-Newton in log space, with a pull towards the starting values below. Every source weighs the same.
"""

import argparse
from collections.abc import Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
from preset_files import microseconds, rounded, update_preset

import sim
from sim.fit.fitting import Constant, fit_constants
from sim.formats.runs import MeasuredRun, read_runs
from sim.spec import presets
from sim.spec.arrays import Floats

Values = dict[tuple[str, str], float]  # (preset, key)

# Each constant's prior: its value, and its deviation in natural logarithms.
SOFTWARE = {
    "launch_time": (40e-6, 0.6),
    "collective_launch_time": (150e-6, 0.8),
    "action_time": (300e-6, 0.8),
    "step_overhead": (10e-3, 1.0),
    "gemm_efficiency": (1.0, 0.04),
    "attention_efficiency": (0.95, 0.1),
    "elementwise_efficiency": (0.85, 0.18),
    "collective_efficiency": (0.9, 0.12),
    "collective_compute_share": (0.12, 0.5),
}
# Only Megatron-Core has enough MoE runs to show these; the other profiles take its values.
EXPERTS = {
    "dispatch_launch_time": (800e-6, 0.8),
    "expert_launch_time": (10e-6, 0.8),
    "expert_gemm_efficiency": (1.0, 0.08),
    "exchange_delay": (0.35, 0.3),
    "dispatch_compute_share": (0.15, 0.3),
}
DEVICE = {
    "matrix_rate": (0.88, 0.12),
    "matrix_rate_fp8": (0.92, 0.12),
    "portable_attention_rate": (0.6, 0.4),
    "host_slowdown": (1.0, 0.35),
    "host_spread": (0.15, 0.5),
}
PROFILES = ("megatron-core", "megatron-2022", "pytorch", "pytorch-compiled")
# The preset that holds a device's constants; the others inherit them through `base`.
FAMILY = {"a100-40gb": "a100-80gb", "h800": "h100", "h200": "h100", "b300": "gb300"}
DEFINED = {("h100", "host_slowdown"): 1.0}  # the host that launch times are stated for

NOISE = 0.04  # a larger miss counts linearly
SOURCE_WEIGHT = 3.0  # a source counts as this many independent runs
MOST_SLOW_RUNS = 14  # of one source; the rest are near repeats
QUICK_ACTIONS = 400
STEP = 0.08
MOVES = (0.4, 0.2, 0.1)  # the most that a log constant changes


@dataclass(frozen=True)
class Case:
    run: MeasuredRun
    scenario: sim.Scenario

    @property
    def source(self) -> str:
        return self.run.source or ""

    @property
    def keys(self) -> dict[tuple[str, str], str]:
        """The constants that this run feels, and where they are set in a scenario."""
        scenario = self.scenario
        device = FAMILY.get(scenario.cluster.device.name, scenario.cluster.device.name)
        felt = {"matrix_rate_fp8": scenario.training.precision == "fp8"}
        felt["portable_attention_rate"] = (
            scenario.software.portable_attention and scenario.software.attention == "flash"
        )
        found = {(scenario.software.name, key): f"software.costs.{key}" for key in SOFTWARE}
        if scenario.model.moe:
            found |= {("megatron-core", key): f"software.costs.{key}" for key in EXPERTS}
        return found | {
            (device, key): f"cluster.device.in_training.{key}" for key in DEVICE if felt.get(key, True)
        }

    def settings(self, values: Values) -> dict[str, Any]:
        known = values | DEFINED
        return {path: written(key[1], known.get(key, prior(key[1])[0])) for key, path in self.keys.items()}


def prior(key: str) -> tuple[float, float]:
    return (SOFTWARE | EXPERTS | DEVICE)[key]


def written(key: str, value: float) -> str | float:
    return f"{value} s" if key.endswith(("_time", "_overhead")) else value


def read_cases(data: Path) -> list[Case]:
    return [Case(each, sim.load(each.scenario)) for each in read_runs(data / "runs" / "runs.jsonl")]


def step_time(case: Case, values: Values, shortened: bool = False) -> float:
    scenario, settings = case.scenario, case.settings(values)
    if shortened:  # slopes hardly depend on the number of micro-batches
        pp = scenario.layout.pp
        batches = min(scenario.micro_batches, pp * max(1 + ("dual" in scenario.layout.schedule), 4 // pp))
        settings["training.global_batch"] = batches * scenario.dp * scenario.training.micro_batch
    return sim.simulate(sim.load(scenario, settings)).step_time_s


def _measure(case: Case, values: Values) -> tuple[float, float, Values]:
    """The log miss, the shortened step's time, and the miss's slope in each log constant."""
    short, whole = step_time(case, values, shortened=True), step_time(case, values)
    slopes = {
        key: float(np.log(step_time(case, values | {key: values[key] * np.exp(STEP)}, True) / short)) / STEP
        for key in case.keys
        if key in values
    }
    slopes[case.scenario.software.name, "step_overhead"] *= short / whole  # paid once, however long the step
    assert case.run.measured.step_time_s
    return float(np.log(whole / case.run.measured.step_time_s)), short, slopes


def _thinned(cases: list[Case]) -> list[Case]:
    kept = []
    for source in dict.fromkeys(case.source for case in cases):
        own = [case for case in cases if case.source == source]
        work = np.mean([case.scenario.layout.stages * case.scenario.micro_batches for case in own])
        count = len(own) if work < QUICK_ACTIONS and not own[0].scenario.model.moe else MOST_SLOW_RUNS
        kept += [own[index] for index in np.unique(np.linspace(0, len(own) - 1, count).round().astype(int))]
    return kept


@dataclass(frozen=True)
class Linearised:
    values: Values
    sources: list[str]
    misses: Floats
    slopes: Floats  # [run, constant]

    def best(self, without: str | None = None, reach: float = 20.0) -> Values:
        """The most likely constants within `reach`, in natural logarithms, leaving out one source."""
        weights = [(s != without) * SOURCE_WEIGHT / self.sources.count(s) for s in self.sources]
        here, most = np.log(list(self.values.values())), np.exp(reach)
        constants = [
            Constant(f"{preset} {key}", value, value / most, value * most, prior(key)[1], prior(key)[0])
            for (preset, key), value in self.values.items()
        ]

        def over_measured(values: Mapping[str, float]) -> Floats:
            return np.exp(self.misses + self.slopes @ (np.log(list(values.values())) - here))

        fit = fit_constants(over_measured, 1.0, constants, weights=weights, noise=NOISE, step=1e-7)
        return dict(zip(self.values, fit.values.values(), strict=True))


def improve(cases: list[Case], values: Values, pool: ProcessPoolExecutor) -> Linearised:
    """Slopes are dear, so one set serves several moves, each shorter than the last."""
    misses, shorts, found = zip(*pool.map(_measure, cases, repeat(values)), strict=True)
    slopes = np.array([[each.get(key, 0.0) for key in values] for each in found])
    around = Linearised(values, [case.source for case in cases], np.array(misses), slopes)
    print(f"mean miss {np.abs(misses).mean():.1%}", flush=True)
    for reach in MOVES:
        values = around.best(reach=reach)
        moved = np.log(np.divide(list(pool.map(step_time, cases, repeat(values), repeat(True))), shorts))
        around = replace(around, values=values, misses=misses + moved)
    return around


def fit_profiles(data: Path, rounds: int = 3, start: Values | None = None) -> Linearised:
    """Writes the presets. The result also gives the constants with any one source left out."""
    cases = _thinned(read_cases(data))
    keys = dict.fromkeys(key for case in cases for key in case.keys if key not in DEFINED)
    values = {key: (start or {}).get(key, prior(key[1])[0]) for key in keys}
    with ProcessPoolExecutor() as pool:
        for _ in range(rounds):
            around = improve(cases, values, pool)
            values = around.values
    write_presets(values)
    return around


def write_presets(values: Values) -> None:
    def section(name: str, prefix: str, keys: Iterable[str]) -> dict[str, object]:
        known = {
            key: value
            for (preset, key), value in (values | DEFINED).items()
            if preset == name and key in keys
        }
        timed = {
            key: microseconds(value) for key, value in known.items() if isinstance(written(key, value), str)
        }
        return {f"{prefix}.{key}": timed.get(key, rounded(value)) for key, value in known.items()}

    for name in PROFILES:
        constants = section(name, "costs", SOFTWARE) | section("megatron-core", "costs", EXPERTS)
        update_preset(presets.FOLDERS["software"] / f"{name}.yaml", constants)
    for name in {preset for preset, _ in values} - set(PROFILES):
        update_preset(presets.FOLDERS["device"] / f"{name}.yaml", section(name, "in_training", DEVICE))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds runs/")
    fit_profiles(parser.parse_args().data)
