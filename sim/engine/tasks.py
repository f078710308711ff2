"""What the engine runs: tasks that wait for each other, on rank groups that are joined by links."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.spec.arrays import Floats

# A group's ranks start a barrier op together, and an independent one each as soon as it can.
# An async op is a transfer on the second stream.
Mode = Literal["barrier", "independent", "async"]


@dataclass(slots=True, eq=False)
class Transfer:
    """A collective or a send, as a fluid job on links. Its time alone comes with each use."""

    name: str
    kind: str
    members: tuple[int, ...]  # the rank groups that take part
    contention: float = 0.0  # the share of its members' compute speed that it takes, in SMs and HBM
    links: dict[int, float] = field(default_factory=dict)  # the share of each link that it fills, alone
    weight: float = 1.0  # below 1 if it stands for several copies that already slow each other
    bytes: float = 0.0  # its buffer, if every use has the same


def work_end(work: Any, transfer_time: Any, contention: Any) -> Any:
    """When work ends that starts together with a transfer, which slows it while in flight. Takes arrays."""
    return np.minimum(work / (1 - contention), work + transfer_time * contention)


@dataclass(frozen=True)
class OpTable:
    """The times of one rank group's ops. In an op, work and a transfer start together, and both must end.

    An op has a row for each micro-batch that gives it other times. One action's rows follow each other.
    """

    work: Floats  # [row]: the slowest rank's kernels, at full speed
    transfer_time: Floats  # [row]: the transfer, alone
    op: NDArray[np.unsignedinteger]  # [row]
    transfers: list[Transfer | None]  # [op]

    def undisturbed(self) -> tuple[Floats, Floats]:
        """If all rows ran one after another alone: how long each one's work takes, and when each starts.

        The starts have one more entry, for the end.
        """
        contention = np.array([each.contention if each else 0.0 for each in self.transfers]).take(self.op)
        ends = work_end(self.work, self.transfer_time, contention)
        return ends, np.concatenate([[0.0], np.cumsum(np.maximum(ends, self.transfer_time))])


class OverlappedOp(NamedTuple):
    """One op of an overlapped action. An async op waits for the op before it, and for the last async one."""

    mode: Mode
    needs: int | None  # an async op that must have ended
    transfer: Transfer | None
    by_rank: Floats | None  # [micro-batch or 1, rank]: its work, if that differs between ranks


@dataclass(frozen=True, slots=True, eq=False)
class Overlap:
    """How the ops of one type of action share two streams. Their rows begin at `first`."""

    first: int
    ops: list[OverlappedOp]
    least_left: list[float]  # [op, and the end]: no rank computes less from there on, in any micro-batch


@dataclass(slots=True, eq=False)
class Task:
    """Rows `first` to `stop` of a rank group's table or, with no group, a transfer or a mere barrier.

    A group's tasks are a stream: each names the one before it first in `after`. Its ranks start each op
    together, unless an `overlap` says otherwise.
    """

    label: Any
    after: "Sequence[Task]"
    group: int = -1
    first: int = 0
    stop: int = 0
    overlap: Overlap | None = None
    transfer: Transfer | None = None
    seconds: float = 0.0  # of the transfer, alone
    # Written by the engine:
    start: float = -1.0
    end: float = -1.0
    waiting: int = 0
    followers: "list[Task] | None" = None
    release: tuple[float, float] = (0.0, 0.0)  # when an overlapped task's inputs came: time and work clock

    def finish(self, now: float) -> "list[Task]":
        """End the task, and return the followers that now wait for nothing."""
        self.end, followers, self.followers, ready = now, self.followers or (), None, []
        for follower in followers:
            follower.waiting -= 1
            if not follower.waiting:
                ready.append(follower)
        return ready


@dataclass(frozen=True)
class TaskGraph:
    """A costed program: an op table for each rank group, and the tasks."""

    tables: list[OpTable]
    tasks: list[Task]

    def begin(self) -> list[Task]:
        """Set every task waiting for its inputs, and return those that have none."""
        for task in self.tasks:
            task.waiting = len(task.after)
            for earlier in task.after:
                if earlier.followers is None:
                    earlier.followers = [task]
                else:
                    earlier.followers.append(task)
        return [task for task in self.tasks if not task.after]
