"""The actions of a program, named as in torch.distributed.pipelining."""

import re
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

if TYPE_CHECKING:
    from sim.model.operator import Collective

Kind = Literal[
    "F", "B", "I", "W",  # forward; whole backward; the backward's input and weight gradients
    "OVERLAP_F_B",  # a forward and a backward that wait for both inputs and end together
    "SEND_F", "RECV_F", "SEND_B", "RECV_B",
    "UNSHARD", "WAIT_UNSHARD", "RESHARD", "REDUCE_GRAD", "WAIT_REDUCE_GRAD",
    "SYNC_GRAD",  # sums the gradients of parameters that are copied outside data parallelism
    "GRAD_NORM", "OPTIMIZER",
    "OFFLOAD", "WAIT_OFFLOAD", "RELOAD", "WAIT_RELOAD", "HOST_OPTIMIZER",
]  # fmt: skip
PASSES = frozenset("FBIW")
HOST_KINDS = frozenset(("OFFLOAD", "WAIT_OFFLOAD", "RELOAD", "WAIT_RELOAD", "HOST_OPTIMIZER"))
# The stage and kind of each pass of an action. Actions of one type run the same ops; the optimizer's is ().
ActionType = tuple[tuple[int, Kind], ...]


class Action(NamedTuple):
    """One entry of a pipeline rank's program. A stage or micro-batch that does not apply is -1."""

    kind: Kind
    stage: int = -1
    micro_batch: int = -1
    halves: "tuple[Action, ...]" = ()  # of OVERLAP_F_B: the forward, then the backward
    hooks: "tuple[Hook, ...]" = ()  # issued while it runs, in order
    blocking: bool = False  # whether the compute stream waits for this transfer
    collectives: "tuple[Collective, ...]" = ()
    peers: tuple[int, ...] = ()  # the pipeline ranks that take part, if it spans several
    subject: str = ""  # the parameters that it is about
    bucket: int = -1  # their first block in the stage
    bytes: float = 0.0  # that it moves over the host link, or through the host's memory

    @property
    def passes(self) -> "tuple[Action, ...]":
        """The forward and backward passes that it runs: itself, its halves, or none."""
        return (self,) if self.kind in PASSES else self.halves

    @property
    def type(self) -> ActionType:
        """The action without its micro-batches."""
        return tuple([(each.stage, each.kind) for each in self.passes])

    def __str__(self) -> str:
        if self.halves:
            return "&".join(map(str, self.halves))
        return "".join(str(part) for part in (self.stage, self.kind, self.micro_batch) if part != -1)


class Hook(NamedTuple):
    """An action that a pass issues before one of its ops, as a module's hook does."""

    op: int  # the pass's number of ops if it comes after the last
    action: Action


OPTIMIZER = Action("OPTIMIZER")


def overlap(forward: Action, backward: Action) -> Action:
    """The OVERLAP_F_B action of these two passes."""
    return Action("OVERLAP_F_B", halves=(forward, backward))


def parse(text: str) -> Action:
    """The action written as `2F0`, or as `0F3&7B1` with the forward first."""
    found = re.findall(r"(\d+)([FBIW])(\d+)", text)
    passes = [Action(cast(Kind, kind), int(stage), int(batch)) for stage, kind, batch in found]
    return passes[0] if len(passes) == 1 else overlap(*passes)
