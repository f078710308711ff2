"""Redoes the whole fit (kernels, links, software), then measures the error on the published runs.

It writes the presets, the record behind each result's likely range, and the plot in docs/images.
"""

import argparse
import json
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from fit_kernels import fit_devices
from fit_links import fit_links
from fit_profiles import Case, Linearised, Values, fit_profiles, read_cases, step_time
from plots import scatter

import sim
from sim.analysis import confidence
from sim.fit.scoring import Row, score
from sim.fit.validate import row_of
from sim.model.stages import Blocks

DOCS = Path(__file__).parent.parent / "docs"
NEAR_THE_LIMIT = 0.8  # of a device's memory


def _predict(case: Case, left_out: Values) -> Row:
    result = sim.simulate(case.scenario)
    unseen = step_time(case, left_out)
    return row_of(case.run, {"result": result.to_dict()}) | {
        "unseen_s": unseen,
        "kind": confidence.kind_of_run(case.scenario, result.breakdown_s["host"] / result.step_time_s),
        "fullness": result.memory["reserved_bytes"] / result.memory["capacity_bytes"],
    }


def measure(data: Path, around: Linearised) -> None:
    cases = read_cases(data)
    without = {source: around.best(source) for source in set(around.sources)}
    with ProcessPoolExecutor() as pool:
        rows = list(pool.map(_predict, cases, [without[case.source] for case in cases]))
    unseen = [
        row | {"predicted_s": row["unseen_s"], "error": row["unseen_s"] / row["measured_s"] - 1}
        for row in rows
    ]
    _print(rows, score(rows), score(unseen))
    confidence.RECORD.write_text(json.dumps(_record(cases, unseen), indent=1) + "\n")
    points = {
        name: [(row["measured_s"], row["predicted_s"]) for row in rows if row["moe"] == moe]
        for name, moe in (("dense", False), ("MoE", True))
    }
    scatter(DOCS / "images" / "accuracy.svg", points, "measured step time (s)", "predicted step time (s)")


def _print(rows: list[Row], fitted: Row, unseen: Row) -> None:
    print("| Source | Runs | Error | Bias | Left out |\n|---|---|---|---|---|")
    named = [
        (each["source"], each, other)
        for each, other in zip(fitted["sources"], unseen["sources"], strict=True)
    ]
    for name, each, other in [*named, *((kind, fitted[kind], unseen[kind]) for kind in ("dense", "moe"))]:
        errors = f"{each['mean_abs_error']:.1%} | {each['bias']:+.1%} | {other['mean_abs_error']:.1%}"
        print(f"| {name} | {each['compared']} | {errors} |")
    near = score([row for row in rows if row["fullness"] > NEAR_THE_LIMIT])["fits"]
    print("ranking", fitted["ranking"], "\nleft out", unseen["ranking"])
    print("memory", fitted["memory"], "\nfits", fitted["fits"], "\nnear the limit", near)
    for row in sorted(rows, key=lambda row: -abs(row["error"]))[:15]:
        print(f"{row['id']}: {row['error']:+.0%}")


def _record(cases: list[Case], unseen: list[Row]) -> dict[str, Any]:
    traits: defaultdict[str, set[str]] = defaultdict(set)
    sizes: defaultdict[str, int] = defaultdict(int)
    for case in cases:
        for key, value in confidence.traits(case.scenario).items():
            traits[key].add(value)
        for key, size in confidence.sizes(
            case.scenario, Blocks(case.scenario).count_parameters().total
        ).items():
            sizes[key] = max(sizes[key], size)
    ranges = {}
    for kind in sorted({row["kind"] for row in unseen}):
        rows = [row for row in unseen if row["kind"] == kind]
        sources = [row["source"] for row in rows]
        ratios = [row["measured_s"] / row["predicted_s"] for row in rows]
        weights = [1 / sources.count(source) for source in sources]
        low, high = np.quantile(ratios, [0.1, 0.9], weights=weights, method="inverted_cdf")
        ranges[kind] = {"runs": len(rows), "low": round(low, 3), "high": round(high, 3)}
    return {
        "ranges": ranges,
        "traits": {key: sorted(values) for key, values in traits.items()},
        "sizes": sizes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds kernels/, collectives/ and runs/")
    data = parser.parse_args().data
    fit_devices(data)
    fit_links(data)
    measure(data, fit_profiles(data))


if __name__ == "__main__":
    main()
