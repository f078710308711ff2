"""What the engine runs: tasks that wait for each other, on cohorts of ranks joined by links."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.spec.arrays import Floats

# Ranks start a level piece together, and a loose one each as soon as it can. An exchange runs beside both.
Mode = Literal["level", "loose", "exchange"]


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


class Cue(NamedTuple):
    """One piece's part in a weave. An exchange waits for the piece before it, and for the last exchange."""

    mode: Mode
    needs: int | None  # an exchange that must have landed
    transfer: Transfer | None
    by_rank: Floats | None  # [version or 1, rank]: a loose piece's work, if it differs between ranks


@dataclass(frozen=True, slots=True, eq=False)
class Weave:
    """How a row of pieces shares two streams. Versions of the row follow each other from piece `first` on."""

    first: int
    cues: list[Cue]
    least_left: list[float]  # [cue, and the end]: no version computes less from there on
    is_even: bool  # whether it has one version, with the same work for every rank


@dataclass(slots=True, eq=False)
class Task:
    """A cohort's pieces `first` to `stop` or, with no cohort, a transfer or a mere meeting point.

    A cohort's tasks are a stream: each names the one before it first in `after`. Its ranks start each piece
    together, unless a `weave` says otherwise.
    """

    label: object
    after: "Sequence[Task]"
    cohort: int = -1
    first: int = 0
    stop: int = 0
    weave: Weave | None = None
    transfer: Transfer | None = None
    seconds: float = 0.0
    # Written by the engine:
    start: float = -1.0
    end: float = -1.0
    waiting: int = 0
    followers: "list[Task] | None" = None
    release: tuple[float, float] = (0.0, 0.0)  # when a woven task's inputs were there: time and work clock


@dataclass(frozen=True)
class Program:
    cohorts: list[Pieces]
    tasks: list[Task]
