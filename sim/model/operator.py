"""An operator: its calls forward and backward, the tensors that it saves, and its parameters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from sim.hardware.kernel import Kernel, Quantity
from sim.model.parameters import Parameter

Traffic = Literal["tp", "cp", "ep", "pp", "dp"]
Group = Literal[
    "tp", "cp", "ep", "etp", "experts", "pp",
    "dp", "edp", "dp_shard", "edp_shard", "dp_replicate", "edp_replicate",
]  # fmt: skip
Pattern = Literal[
    "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "ring", "dispatch", "combine", "send"
]


@dataclass(frozen=True, slots=True)
class Collective:
    """One call of a collective on a process group."""

    name: str
    traffic: Traffic  # the part of the breakdown that it counts for
    pattern: Pattern
    group: Group
    bytes: float  # of the whole buffer; of one unit if it has a `quantity`
    quantity: Quantity | None = None
    overlapped: tuple[Kernel, ...] = ()  # kernels that run while it is in flight
    overlapped_share: float = 1.0  # the rest of them has to wait for it, or it for them
    graphed: bool = False


@dataclass(frozen=True, slots=True)
class HostSync:
    """The host waits for the device, to read a result."""


Call = Kernel | Collective | HostSync


@dataclass(frozen=True, slots=True)
class Operator:
    """One module of a layer on one rank, for one micro-batch. Sizes are bytes."""

    name: str
    forward: tuple[Call, ...] = ()
    backward: tuple[Call, ...] = ()
    saved: float = 0.0  # what it makes and a backward pass needs
    working: float = 0.0  # what it holds only while it runs
    parameters: tuple[Parameter, ...] = ()
    model_flops: float = 0.0  # of one token's forward pass over all ranks, as MFU counts them
    quantity: Quantity | None = None  # if given, `saved` and `working` are for one unit of it
    modules: tuple[str, ...] = ()  # the names in training.recompute that redo it
    own_forward: tuple[Call, ...] | None = None  # if another operator's collective runs its kernels
    tensors: tuple[tuple[str, float], ...] = ()  # its outputs by the names of training.keep, with their sizes
    partial_forward: tuple[Call, ...] | None = None  # what is recomputed if only some of those are held


def kernels_of(calls: Iterable[Call]) -> Iterator[Kernel]:
    """The kernels among these calls, with those that overlap a collective."""
    for call in calls:
        if isinstance(call, Kernel):
            yield call
        elif isinstance(call, Collective):
            yield from call.overlapped


def is_dispatch(call: Call | None) -> bool:
    """Whether it is a MoE layer's dispatch or combine."""
    return isinstance(call, Collective) and call.traffic == "ep"
