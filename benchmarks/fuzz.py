"""The property of tests/test_invariants.py on many seeds: a sound result, or a ScenarioError.

python benchmarks/fuzz.py 20000
"""

import argparse
import random
import signal
import sys
import traceback
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from core_cases import TOY, drawn, toy
from test_invariants import check, check_result

import sim

SECONDS_EACH = 20
SPOILED_SHARE = 0.3
NUMBERS = (0, -1, 1, 3, 7, 1.5, 1e-30, 10**30, float("nan"), float("inf"))
NOT_NUMBERS = ("", "x", "5 GB", "0 us", None, True, [], [0], {}, {"x": 1})


def spoil(changes: dict[str, Any], rng: random.Random) -> dict[str, Any]:
    """Gives one of the scenario's keys, set or not, a value that is most likely wrong."""
    key, value = rng.choice(list(toy(changes).to_dict().items()))
    while isinstance(value, dict) and value and rng.random() < 0.95:
        name, value = rng.choice(list(value.items()))
        key += f".{name}"
    kept = {name: each for name, each in changes.items() if name != key}
    return kept | {key: rng.choice(NUMBERS + NOT_NUMBERS)}


def outcome(seed: int) -> str:
    changes = drawn(seed, most_devices=48, odd=True)
    rng = random.Random(f"spoil {seed}")
    if rng.random() >= SPOILED_SHARE:
        check(changes)
        return "valid"
    changes = spoil(changes, rng)
    try:
        result = sim.simulate(sim.load(TOY, changes))
    except sim.ScenarioError:
        return "spoiled and refused"
    check_result(result)
    return "spoiled and still valid"


def give_up(*_: object) -> None:
    raise TimeoutError(f"no answer in {SECONDS_EACH} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    arguments = parser.parse_args()
    warnings.simplefilter("error")
    np.seterr(divide="raise", invalid="raise", over="raise")
    signal.signal(signal.SIGALRM, give_up)
    tally: Counter[str] = Counter()
    for seed in range(arguments.first, arguments.first + arguments.count):
        signal.alarm(SECONDS_EACH)
        try:
            tally[outcome(seed)] += 1
        except Exception:
            tally["failed"] += 1
            print(f"Seed {seed} failed\n{traceback.format_exc()}", flush=True)
        signal.alarm(0)
        if tally.total() % 250 == 0 or tally.total() == arguments.count:
            print(f"{tally.total()} scenarios: {dict(tally)}", flush=True)
    sys.exit(bool(tally["failed"]))


if __name__ == "__main__":
    main()
