"""Megatron's router traces and tokens-per-expert logs, streamed a line at a time."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.formats.traces import json_text, rank_files
from sim.formats.traces.rank_files import COUNTS, IDS
from sim.formats.traces.rank_grid import Grid, lay_out
from sim.formats.traces.recording import MTP_NOTE, Recording, zero_counts
from sim.formats.traces.request import Request
from sim.formats.traces.token_ids import Tally
from sim.spec.errors import ScenarioError


def read(request: Request) -> Recording:
    """The router traces or tokens-per-expert logs in one rank's file, or in a folder with every rank's."""
    request.refuse_axes()
    selection = request.select(["step", "pp", "ranks"])
    stages, ranks = (_setting(request, selection, key) for key in ("pp", "ranks"))
    files = [rank_files.scan(path, selection.get("step")) for path in rank_files.find(request.path)]
    if ranks not in (None, len(files)):
        raise ScenarioError(
            f"{request.path}: has {len(files)} rank files, but routing.trace_select says {ranks}"
        )
    grid = lay_out(files, stages)
    if files[0].payload == COUNTS:
        recording = _read_counts(grid, request)
    elif ranks is None and grid.stage_ranks > 1 and math.gcd(grid.stage_ranks, request.experts) == 1:
        raise ScenarioError(
            f"{request.path}: {grid.stage_ranks} ranks cannot share {request.experts} experts; is "
            f"router_trace_rank{len(files)}.jsonl missing? "
            f"If not, set routing.trace_select: {{ranks: {len(files)}}}"
        )
    else:
        recording = _read_ids(grid, request)
    return replace(recording, notes=(*recording.notes, *_notes(grid, request, stages)))


def _setting(request: Request, selection: dict[str, str], key: str) -> int | None:
    if (text := selection.get(key)) is None:
        return None
    if not text.isdecimal() or len(text) > 9 or not int(text):
        raise ScenarioError(f"{request.path}: routing.trace_select: {key} must be 1 or more, not '{text}'")
    return int(text)


def _notes(grid: Grid, request: Request, stages: int | None) -> Iterator[str]:
    if any(file.has_mtp for file in grid.files):
        yield MTP_NOTE
    depth = grid.layers[-1] + 1
    if stages is None and grid.stage_ranks == len(grid.files) > 1 and depth < request.layers:
        yield (
            f"The trace's {len(grid.files)} ranks are taken as one pipeline stage of {depth} layers. "
            "Megatron numbers each stage's layers from 0: for N stages, set routing.trace_select: {pp: N}."
        )


class _Record(NamedTuple):
    """One line of a rank's file."""

    rank: int  # within its stage
    place: list[int]  # step, first micro-batch and layer, as indices
    size: int  # tokens of a router's record, micro-batches of a count's
    where: str
    payload: Any


def _records(grid: Grid) -> Iterator[_Record]:
    for rank, (file, places) in enumerate(zip(grid.files, grid.places, strict=True)):
        lines = zip(places.tolist(), file.sizes.tolist(), file.records(), strict=False)
        for place, size, (where, payload) in lines:
            yield _Record(rank % grid.stage_ranks, place, size, where, payload)


def _locator(grid: Grid, rank_of: Callable[[Sequence[int]], int]) -> Callable[[Sequence[int]], str]:
    """From an index into the counts to its file and line. `rank_of` says who wrote it, within a stage."""

    def where(index: Sequence[int]) -> str:
        for rank in range(rank_of(index) if len(index) > 3 else 0, len(grid.files), grid.stage_ranks):
            step, batch, layer = grid.places[rank].T
            lines = grid.files[rank].lines[(step == index[0]) & (batch <= index[1]) & (layer == index[2])]
            if len(lines):
                return f"{grid.files[rank].path}, line {lines[-1]}"
        return str(grid.files[0].path.parent)

    return where


def _read_ids(grid: Grid, request: Request) -> Recording:
    shape = (len(grid.steps), grid.micro_batches, len(grid.layers), grid.stage_ranks)
    tally = Tally(request, shape, np.concatenate([file.sizes for file in grid.files]))
    for rank, place, tokens, where, rows in _records(grid):
        tally.add((*place, rank), _ids(rows, tokens, request, where), where)
    locate = _locator(grid, lambda index: index[3])
    return Recording(tally.counts, grid.steps, grid.layers, locate, tally.token_experts, tally.notes)


def _ids(rows: Any, tokens: int, request: Request, where: str) -> NDArray[np.int32]:
    """struct is several times quicker than numpy on nested lists, and refuses fractions and text."""
    try:
        if len(rows) != tokens:
            raise ScenarioError(f"{where}: num_tokens is {tokens}, but {IDS} has {len(rows)} rows")
        if wrong_widths := set(map(len, rows)) - {request.top_k}:
            raise request.wrong_top_k(where, min(wrong_widths))
        packed = struct.Struct(f"{tokens * request.top_k}i").pack(*chain.from_iterable(rows))
    except (TypeError, struct.error):
        raise ScenarioError(f"{where}: {IDS} must hold a list of whole expert ids for each token") from None
    return np.frombuffer(packed, dtype=np.int32).reshape(tokens, request.top_k)


def _read_counts(grid: Grid, request: Request) -> Recording:
    """Each rank counts for its own experts; further expert groups are kept as further micro-batches."""
    first = next(_records(grid))
    local = _tokens_per_expert(first.payload, first.where).shape[1]
    group = request.experts // local
    if request.experts % local:
        raise request.wrong_experts(first.where, f"each rank has {local} experts")
    if grid.stage_ranks % group:
        raise ScenarioError(
            f"{request.path}: at {local} experts a rank, the model's {request.experts} need groups of "
            f"{group} ranks, but there are {grid.stage_ranks}; is rank{len(grid.files)}.jsonl missing?"
        )
    replicas = grid.stage_ranks // group
    shape = (len(grid.steps), grid.micro_batches * replicas, len(grid.layers), 1, request.experts)
    counts = zero_counts(request.path, shape)
    for rank, (step, _, layer), batches, where, rows in _records(grid):
        replica, shard = divmod(rank, group)
        values = _tokens_per_expert(rows, where)
        if values.shape[1] != local:
            raise ScenarioError(f"{where}: {values.shape[1]} local experts, but the first record has {local}")
        its_batches = slice(replica, batches * replicas, replicas)
        its_experts = slice(shard * local, (shard + 1) * local)
        counts[step, its_batches, layer, 0, its_experts] = values
    note = f"The trace's {replicas} expert groups are replayed as successive micro-batches."
    locate = _locator(grid, lambda index: index[1] % replicas * group + index[4] // local)
    return Recording(counts, grid.steps, grid.layers, locate, notes=(note,) if replicas > 1 else ())


def _tokens_per_expert(rows: Any, where: str) -> NDArray[Any]:
    values = json_text.number_array(rows, f"{where}: {COUNTS}", most_axes=2)
    if values.ndim != 2:
        raise ScenarioError(f"{where}: {COUNTS} must hold one list of counts for each micro-batch")
    return values
