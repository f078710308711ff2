"""The fastest layouts that fit. Floors decide what to simulate; every figure comes from the engine."""

from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

from sim.engine.runtime import lean_runtime, one_blas_thread
from sim.loading import Source
from sim.spec import limits
from sim.spec.errors import ScenarioError
from sim.study.grid import Progress, Vary, choices_of, loaded_if_valid, points_of, silent
from sim.study.rows import Row, frame
from sim.study.search.board import Board
from sim.study.search.miss import nearest_miss
from sim.study.search.queue import Queue
from sim.study.search.screen import Screened
from sim.study.search.space import AXES, Space
from sim.study.workers import Workers

if TYPE_CHECKING:
    import pandas as pd

TOP = 5


@dataclass(frozen=True)
class Findings:
    considered: int
    simulated: int
    best: list[Row]
    front: list[Row]  # no other layout is both faster and smaller
    front_is_complete: bool  # or else it is over the layouts that were simulated
    nearest_miss: Row | None  # if nothing fits

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def search(
    scenario: Source,
    vary: Vary | None = None,
    *,
    top: int = TOP,
    exhaustive: bool = False,
    front: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> "pd.DataFrame":
    """The `top` layouts, fastest first. Each key of `vary` replaces the default choices for that key.

    `attrs` holds `considered`, `simulated`, the `front` of time against memory, and any `nearest_miss`.
    """
    with Workers(jobs, scheduler) as workers:
        found = find_layouts(scenario, vary, workers, top, exhaustive, front, progress)
    table = frame(found.best)
    table.attrs = {key: value for key, value in found.to_dict().items() if key != "best"}
    return table


@one_blas_thread()
def find_layouts(
    source: Source,
    vary: Vary | None,
    workers: Workers,
    top: int = TOP,
    exhaustive: bool = False,
    front: bool = False,
    progress: Progress = silent,
) -> Findings:
    if top < 1:
        raise ScenarioError(f"top: {top} is no number of layouts; give 1 or more")
    spaces = spaces_of(source, vary)
    with lean_runtime():
        screened = Screened(spaces)
    if not screened.considered:
        raise ScenarioError(f"no layout passes the rules; the first fails at {spaces[0].first_fault}")
    if exhaustive and screened.considered > limits.SWEEP_POINTS:
        past = f"{screened.considered:,} layouts are past the limit of {limits.SWEEP_POINTS:,}"
        raise ScenarioError(f"exhaustive: {past}; narrow the choices with --vary")
    board = Board(workers, top, front, progress)
    if exhaustive:
        board.simulate(screened.everything(), screened.considered)
    else:
        queue = Queue(screened, board)
        while batch := list(islice(queue.contenders(), workers.width)):
            board.simulate(batch)
    best = board.best()
    miss = None if best else nearest_miss(screened, workers)
    return Findings(screened.considered, board.simulated, best, board.front(), exhaustive or front, miss)


def spaces_of(source: Source, vary: Vary | None) -> list[Space]:
    """One for each combination of the keys that are no part of a layout."""
    choices, source = choices_of(vary), loaded_if_valid(source)
    others = {key: values for key, values in choices.items() if key not in AXES.values()}
    return [Space(source, fixed, choices) for fixed in points_of(others)]
