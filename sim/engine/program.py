"""What the engine runs: tasks that wait for each other, on cohorts of ranks joined by links."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(slots=True, eq=False)
class Transfer:
    """A kind of fluid job. Its length alone comes with each use."""

    name: str
    kind: str
    members: tuple[int, ...]  # the cohorts that take part
    drag: float = 0.0  # the share of its members' compute speed that it takes
    links: dict[int, float] = field(default_factory=dict)  # the share of each link that it fills, alone
    weight: float = 1.0  # below 1 if it stands for several copies that already slow each other
    bytes: float = 0.0  # its buffer, if every use has the same


@dataclass(frozen=True)
class Pieces:
    """All that one cohort does. In a piece, work and a transfer start together, and both must end."""

    work: Floats  # seconds for the slowest rank, at full speed
    wire: Floats  # seconds for the transfer, alone
    role: NDArray[np.unsignedinteger]  # index into `transfers`
    transfers: list[Transfer | None]

    def drags(self) -> Floats:
        by_role: Floats = np.array([transfer.drag if transfer else 0.0 for transfer in self.transfers])
        return by_role.take(self.role)

    def work_ends(self) -> Floats:
        """When each piece's work ends, from its start, if nothing else disturbs the cohort."""
        drag = self.drags()
        return np.minimum(self.work / (1 - drag), self.work + self.wire * drag)

    def starts(self, work_ends: Floats) -> Floats:
        """When each piece would start, and the last end, if all ran undisturbed in a row."""
        return np.concatenate([[0.0], np.cumsum(np.maximum(work_ends, self.wire))])


@dataclass(slots=True, eq=False)
class Task:
    """A cohort's pieces `first` to `stop` or, with no cohort, a transfer or a mere meeting point.

    A cohort's tasks are a stream: each names the one before it first in `after`. Its ranks start each piece
    together, except in a `loose` task: one piece of work that each rank starts as soon as it can.
    """

    label: object
    after: "Sequence[Task]"
    cohort: int = -1
    first: int = 0
    stop: int = 0
    loose: bool = False
    by_rank: Floats | None = None  # a loose task's work, if it differs between ranks
    transfer: Transfer | None = None
    seconds: float = 0.0
    # Written by the engine:
    start: float = -1.0
    end: float = -1.0
    waiting: int = 0
    followers: "list[Task] | None" = None
    released: float = 0.0  # when a loose task's inputs were all there
    released_work: float = 0.0  # the same, on the cohort's work clock


@dataclass(frozen=True)
class Program:
    cohorts: list[Pieces]
    tasks: list[Task]
