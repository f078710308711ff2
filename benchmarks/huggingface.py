"""Parameter counts of Hugging Face configs against those of transformers.

Usage: python benchmarks/huggingface.py FOLDER

FOLDER holds the configs and expected.csv, with the columns file, total_params and active_params.
"""

import csv
import sys
from pathlib import Path

import sim
from sim.model.stages import Blocks

TOLERANCE = 0.0005
REFUSED = ("jamba", "longcat")
JOB = {"cluster": {"device": "h100", "devices": 8}, "training": {"seq_len": 1024, "global_batch": 8}}


def check(config: Path, expected: tuple[int, int]) -> bool:
    unmodelled = config.name.startswith(REFUSED)
    try:
        counts = Blocks(sim.load({"model": str(config)} | JOB)).count_parameters()
    except sim.ScenarioError as error:
        print(f"{config.stem:24} refused: {str(error).rpartition('.json: ')[2]}")
        return unmodelled
    total, active = (count / truth - 1 for count, truth in zip(counts, expected, strict=True))
    print(f"{config.stem:24} total {total:+.4%}  active {active:+.4%}")
    return not unmodelled and max(abs(total), abs(active)) <= TOLERANCE


def main(folder: Path) -> int:
    with (folder / "expected.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    passed = [check(folder / r["file"], (int(r["total_params"]), int(r["active_params"]))) for r in rows]
    print(f"{sum(passed)} of {len(passed)} right")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
