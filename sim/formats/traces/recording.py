"""A trace as a file holds it, before it is checked against the model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.spec.errors import ScenarioError

RECORD_AXES = ("step", "micro_batch", "layer", "source")  # a record is one call of one rank's router
COUNT_AXES = (*RECORD_AXES, "expert")
ID_AXES = (*RECORD_AXES, "tokens", "k")
TRACE_CELLS = 2**27
LARGEST_LABEL = 2**40
MTP_NOTE = "The trace's MTP layers are not replayed; they take the last layer's loads."


@dataclass(frozen=True, eq=False)
class Recording:
    """Token counts [step, micro-batch, layer, source rank, expert] as a reader found them."""

    counts: NDArray[np.float32]  # along COUNT_AXES
    steps: Sequence[int]
    layers: Sequence[int] | None  # None where the file does not number them
    where: Callable[[Sequence[int]], str]  # the file and line of an index into the leading axes of counts
    token_experts: NDArray[Any] | None = None  # along ID_AXES
    notes: tuple[str, ...] = ()


def zero_counts(where: object, shape: Sequence[int]) -> NDArray[np.float32]:
    """Zeros [step, micro-batch, layer, source rank, expert] for a reader to fill, within the size limit."""
    check_size(where, shape)
    return np.zeros(shape, dtype=np.float32)


def check_size(where: object, shape: Sequence[int]) -> None:
    """Refuse a shape of counts that is past the limit. `where` names the file."""
    if math.prod(shape) > TRACE_CELLS:
        sizes = " x ".join(f"{axis} {size:,}" for axis, size in zip(COUNT_AXES, shape, strict=True))
        raise ScenarioError(
            f"{where}: {sizes} is past the limit of {TRACE_CELLS:,} counts; "
            "record fewer steps, or take one with routing.trace_select: {step: N}"
        )
