"""The speed of search and sweep, as ratios within one run.

python benchmarks/studies.py [screening] [search] [sweep]
"""

import sys
import time

from measuring import peak_bytes
from yardstick import yardstick

import sim
from sim.study.search.layouts import find_layouts, spaces_of
from sim.study.search.screen import Screen
from sim.study.sweep import sweep_rows
from sim.study.workers import Workers

SEARCH_YARDSTICKS, SEARCH_MEGABYTES, LEAST_LAYOUTS = 15, 500, 10_000
SCREENED_A_YARDSTICK, TWO_CORES = 11_400, 1.7


def report(what: str, figure: float, target: float, at_most: bool = False) -> bool:
    met = figure <= target if at_most else figure >= target
    print(f"{what}: {figure:,.2f} (target {'<=' if at_most else '>='} {target:,}){'' if met else '  MISSED'}")
    return met


def search() -> list[bool]:
    """The top 5 for DeepSeek-V3 with balanced routing, on one core."""
    scenario, unit = sim.load("deepseek-v3", {"routing.load": "balanced"}), yardstick()
    began = time.process_time()
    found = find_layouts(scenario, None, Workers(1))
    whole, megabytes = time.process_time() - began, peak_bytes() / 1e6
    began = time.process_time()
    for row in found.best:
        sim.simulate(sim.load(scenario, row["settings"]))
    winners = (time.process_time() - began) / unit
    print(f"{found.simulated} simulated; the winners alone take {winners:.1f} yardsticks")
    return [
        report("valid layouts", found.considered, LEAST_LAYOUTS),
        report("search, yardsticks", whole / unit, SEARCH_YARDSTICKS, at_most=True),
        report("search, MB", megabytes, SEARCH_MEGABYTES, at_most=True),
    ]


def screening() -> list[bool]:
    """From the scenario to a lower bound under every layout, with nothing cached beforehand."""
    scenario, unit = sim.load("deepseek-v3", {"routing.load": "balanced"}), yardstick()
    began = time.process_time()
    screened = Screen(spaces_of(scenario, None))
    next(screened.fastest_first())
    rate = screened.considered * unit / (time.process_time() - began)
    return [report("layouts screened a yardstick", rate, SCREENED_A_YARDSTICK)]


def sweep() -> list[bool]:
    """Wall time, so it needs two idle cores."""

    def seconds(jobs: int) -> float:
        began = time.perf_counter()
        sweep_rows("mixtral-8x7b", {"seed": range(16)}, Workers(jobs))
        return time.perf_counter() - began

    sim.simulate(sim.load("mixtral-8x7b"))  # so that neither side pays for imports
    return [report("sweep, two cores over one", seconds(1) / seconds(2), TWO_CORES)]


# The sweep goes first: workers are slow to fork from the heap that a search leaves.
PARTS = {"sweep": sweep, "screening": screening, "search": search}

if __name__ == "__main__":
    checks = [met for name in sys.argv[1:] or PARTS for met in PARTS[name]()]
    sys.exit(not all(checks))
