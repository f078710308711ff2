"""Where each line of each rank's file belongs in the trace."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from sim.formats.traces.rank_files import COUNTS, RankFile
from sim.formats.traces.request import listing
from sim.spec.errors import ScenarioError


@dataclass(frozen=True, eq=False)
class Grid:
    """The rank files of a run, arranged by pipeline stage, step, micro-batch and layer."""

    files: list[RankFile]  # by rank, with the model's layer numbers
    stage_ranks: int
    steps: list[int]
    layers: list[int]
    micro_batches: int
    places: list[NDArray[np.int64]]  # for each file, [line, (step, first micro-batch, layer)] as indices


def lay_out(files: list[RankFile], stages: int | None) -> Grid:
    """Place every line of the files. Without `stages`, the pipeline size is told from the layer numbers."""
    by_stage = _renumbered(_stages(files, stages))
    files = [file for stage in by_stage for file in stage]
    batches = [_batches(file) for file in files]
    _check_complete(files, [totals for _, totals in batches])
    steps, layers = np.unique(files[0].steps), np.unique(np.concatenate([file.layers for file in files]))
    places = [
        np.stack([steps.searchsorted(file.steps), firsts, layers.searchsorted(file.layers)], axis=1)
        for file, (firsts, _) in zip(files, batches, strict=True)
    ]
    micro_batches = max(batches[0][1].values())
    return Grid(files, len(by_stage[0]), steps.tolist(), layers.tolist(), micro_batches, places)


def _layers(file: RankFile) -> list[int]:
    return list(np.unique(file.layers).tolist())


def _numbered_throughout(stages: list[list[RankFile]]) -> bool:
    return all(before[0].layers.max() < after[0].layers.min() for before, after in pairwise(stages))


def _stages(files: list[RankFile], stages: int | None) -> list[list[RankFile]]:
    """Megatron's ranks run through the pipeline slowest, so a stage is a run of ranks."""
    if stages is None:
        runs = [list(run) for _, run in groupby(files, key=_layers)]
        stages = len(runs) if _numbered_throughout(runs) else 1
    size, extra = divmod(len(files), stages)
    if extra:
        raise ScenarioError(
            f"{files[0].path.parent}: {len(files)} rank files do not divide into {stages} pipeline stages; "
            f"is the file of rank {len(files)} missing?"
        )
    for rank, file in enumerate(files):
        first = files[rank - rank % size]
        if differing := set(_layers(file)) ^ set(_layers(first)):
            raise ScenarioError(
                f"{file.path}: only one of it and {first.path.name} has layer {listing(sorted(differing))}. "
                "One is cut off, or the run had N pipeline stages: then set routing.trace_select: {pp: N}"
            )
    return [files[start : start + size] for start in range(0, len(files), size)]


def _renumbered(stages: list[list[RankFile]]) -> list[list[RankFile]]:
    """Megatron numbers a stage's layers from 0."""
    if _numbered_throughout(stages):
        return stages
    starts = np.cumsum([0] + [stage[0].layers.max() + 1 for stage in stages[:-1]])
    return [
        [replace(file, layers=file.layers + start) for file in stage]
        for stage, start in zip(stages, starts, strict=True)
    ]


def _batches(file: RankFile) -> tuple[list[int], Counter[tuple[int, int]]]:
    """Each line's first micro-batch, and the micro-batches of each (step, layer)."""
    totals: Counter[tuple[int, int]] = Counter()
    firsts = []
    for entry, key in enumerate(zip(file.steps.tolist(), file.layers.tolist(), strict=True)):
        if file.payload == COUNTS and key in totals:
            raise ScenarioError(
                f"{file.path}, line {file.lines[entry]}: iter {key[0]}, layer {key[1]} is repeated; keep one"
            )
        firsts.append(totals[key])
        totals[key] += int(file.sizes[entry]) if file.payload == COUNTS else 1
    return firsts, totals


def _check_complete(files: list[RankFile], totals: list[Counter[tuple[int, int]]]) -> None:
    """Within a step, every layer of every rank has the same micro-batches."""
    most: Counter[int] = Counter()
    for total in totals:
        for (step, _), batches in total.items():
            most[step] = max(most[step], batches)
    for file, total in zip(files, totals, strict=True):
        layers = _layers(file)
        for step, batches in most.items():
            for layer in layers:
                if total[step, layer] < batches:
                    raise ScenarioError(
                        f"{file.path}, line {file.lines[-1]}: the file ends with {total[step, layer]} of "
                        f"{batches} micro-batches for step {step}, layer {layer}; it is cut off, or some "
                        "layers were recomputed. Take a whole step with routing.trace_select: {step: N}"
                    )
