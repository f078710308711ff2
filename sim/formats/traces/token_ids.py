"""Per-token expert ids: exact counts, and as many of the ids as memory allows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.formats.traces.recording import zero_counts
from sim.formats.traces.request import Request
from sim.spec.errors import ScenarioError

KEPT_BYTES = 150_000_000


def id_type(experts: int) -> np.dtype[Any]:
    """The smallest unsigned integer type that holds an expert id."""
    return np.min_scalar_type(experts - 1)


def check_ids(ids: NDArray[Any], request: Request, where: object) -> None:
    """Refuse expert ids outside the model's range. `where` names their place in the file."""
    if ids.size and (lowest := ids.min()) < 0:
        raise ScenarioError(f"{where}: expert id {lowest} is negative")
    if ids.size and (highest := ids.max()) >= request.experts:
        raise request.wrong_experts(where, f"expert id {highest}")


class Tally:
    """Counts tokens for each expert from router outputs, and keeps a sample of the ids.

    It takes the records of [step, micro-batch, layer, sender] one at a time, in any order.
    """

    def __init__(self, request: Request, shape: Sequence[int], lengths: NDArray[Any]) -> None:
        """`lengths` holds the tokens of each record."""
        self.request = request
        self.counts = zero_counts(request.path, [*shape, request.experts])
        kind = id_type(request.experts)
        room = KEPT_BYTES // max(1, math.prod(shape) * request.top_k * kind.itemsize)
        self.kept = min(room, int(lengths.min())) if lengths.size else 0
        self.token_experts = np.zeros([*shape, self.kept, request.top_k], dtype=kind) if self.kept else None
        self.notes = self._notes(int(lengths.max(initial=0)))

    def _notes(self, longest: int) -> tuple[str, ...]:
        if self.kept == longest:
            return ()
        if not self.kept:
            return (
                "The trace's counts are exact, but its per-token ids are not used: some records have none.",
            )
        return (
            f"The trace's counts are exact; its per-token ids are an evenly spaced sample of {self.kept:,} "
            f"from up to {longest:,} tokens in each record.",
        )

    def add(self, index: tuple[int, ...], ids: NDArray[Any], where: object) -> None:
        """Count the expert ids [token, k] of the record at `index`."""
        check_ids(ids, self.request, where)
        self.counts[index] = np.bincount(ids.ravel().astype(np.intp), minlength=self.request.experts)
        if self.token_experts is not None:
            whole = len(ids) == self.kept
            self.token_experts[index] = ids if whole else ids[np.arange(self.kept) * len(ids) // self.kept]
