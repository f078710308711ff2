"""A routing trace in memory, whatever file it came from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Trace:
    """An axis that the file lacks has length 1. Dense layers are left out."""

    counts: NDArray[np.float32]  # [step, micro-batch, layer, sender, expert]
    steps: tuple[int, ...]  # the file's number for each step
    layers: tuple[int, ...]  # the model's layer, from 0, for each layer
    token_experts: NDArray[np.uint8 | np.uint16] | None = None  # [step, micro-batch, layer, sender, token, k]
    notes: tuple[str, ...] = ()  # for the result's assumptions
