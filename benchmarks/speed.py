"""CPU time in yardsticks, and peak memory, of the cases that the speed targets are stated on.

Each case runs in a new process, so nothing is cached between them.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

from jobs import run
from measuring import of_calls, of_command
from yardstick import yardstick

SKEW = {"routing.load": "zipf", "routing.exponent": 0.3}
# Name, file, overrides, repeats, and the targets in yardsticks and MB.
CASES: list[tuple[str, str, dict[str, Any], int, float, int]] = [
    ("DeepSeek-V3, 2,048 ranks, skew", "deepseek-v3", {}, 3, 1.5, 190),
    ("the same, balanced", "deepseek-v3", {"routing.load": "balanced"}, 3, 0.3, 190),
    ("5T, 8,192 ranks, skew", "moe-5t-gpu", {}, 3, 2, 300),
    ("5T, 131,072 ranks", "moe-5t-131k", {}, 3, 3, 500),
    ("the same, skew", "moe-5t-131k", SKEW, 1, 30, 1000),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds cases/ and data/")
    shared = parser.parse_args().shared
    cases, unit = shared / "cases", min(yardstick() for _ in range(3))
    print(f"1 Y = {unit:.2f} s\n\n| Case | Time | Target | Peak memory | Target |\n|---|---|---|---|---|")
    for name, file, overrides, repeats, most_time, most_memory in CASES:
        seconds, peak = min(of_calls(partial(run, cases / f"{file}.yaml", overrides)) for _ in range(repeats))
        print(
            f"| {name} | {seconds / unit:.2f} Y | {most_time} Y | {peak:.0f} MB | {most_memory} MB |",
            flush=True,
        )
    seconds, _ = min(of_command("run", str(cases / "mixtral-node.yaml")) for _ in range(5))
    print(
        f"| `stepsim run`, one Mixtral node, whole process | {seconds / unit:.2f} Y | 0.8 Y | | |", flush=True
    )
    lines = (shared / "data" / "runs" / "runs.jsonl").read_text().splitlines()
    seconds, _ = of_calls(*(partial(run, json.loads(line)["scenario"]) for line in lines))
    print(f"| The median of {len(lines)} published runs | {seconds / unit:.3f} Y | 0.03 Y | | |")


if __name__ == "__main__":
    main()
