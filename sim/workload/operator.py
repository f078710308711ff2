"""An operator: its steps forward and backward, what it keeps, and what it owns."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from sim.workload.kernel import Kernel

Traffic = Literal["tp", "cp", "ep", "pp", "dp"]
Group = Literal["tp", "cp", "ep", "etp", "experts", "dp", "edp"]
Pattern = Literal["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "ring", "dispatch", "combine"]


@dataclass(frozen=True, slots=True)
class Collective:
    name: str
    traffic: Traffic
    pattern: Pattern
    group: Group
    bytes: float  # of the whole buffer; of one row if `per_row`
    per_row: bool = False  # its size follows the expert loads
    beside: tuple[Kernel, ...] = ()  # kernels that run while it is in flight
    beside_share: float = 1.0  # the rest of them has to wait for it, or it for them
    graphable: bool = True


@dataclass(frozen=True, slots=True)
class HostSync:
    """The host waits for the device, to read a result."""


Step = Kernel | Collective | HostSync


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    forward: tuple[Step, ...] = ()
    backward: tuple[Step, ...] = ()
    saved: float = 0.0  # bytes that it makes and a backward pass needs
    working: float = 0.0  # bytes that it holds only while it runs
    parameters: float = 0.0
    per_expert: bool = False  # then `saved` and `working` are for one row, and `parameters` for one expert
    modules: tuple[str, ...] = ()  # the names in training.recompute that redo it
    alone: tuple[Step, ...] | None = None  # its forward, if `forward` has lent steps to another operator


def kernels_of(steps: Iterable[Step]) -> Iterator[Kernel]:
    for step in steps:
        if isinstance(step, Kernel):
            yield step
        elif isinstance(step, Collective):
            yield from step.beside
