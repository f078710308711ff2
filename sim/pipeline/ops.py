"""A compute action as a list of ops: one pass after another, or a forward and a backward overlapped."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise, zip_longest
from typing import NamedTuple

from sim.engine.tasks import Mode
from sim.model.block import Block
from sim.model.operator import is_dispatch
from sim.pipeline.segments import Segment


class Part(NamedTuple):
    """A segment at its place in an action."""

    segment: Segment
    half: int  # which pass of the action
    block: int  # which block of that pass's stage


Op = tuple[Part, ...]  # what the engine times as one; it has several parts only if none is a collective


class ActionOps:
    """The ops of one type of action, from the blocks and the kind of each of its passes."""

    def __init__(
        self,
        segments_of: Callable[[Block, str, bool], list[Segment]],
        passes: Sequence[tuple[tuple[Block, ...], str]],
        overlapped: bool,
    ) -> None:
        halves = [
            [
                Part(segment, half, index)
                for index in range(len(blocks))[:: 1 if kind == "F" else -1]
                for segment in segments_of(blocks[index], kind, overlapped and kind == "B")
            ]
            for half, (blocks, kind) in enumerate(passes)
        ]
        self.overlapped = overlapped
        self.needs: dict[int, int] = {}  # from an op to the dispatch or combine that it waits for
        if overlapped:
            self.ops, self.needs = _interleave(*halves)
        else:
            self.ops = [(part,) for parts in halves for part in parts] or [(Part(Segment(), 0, 0),)]
        self.modes: list[Mode] = [_mode(op[0].segment) if overlapped else "barrier" for op in self.ops]
        self.asynchronous = [index for index, mode in enumerate(self.modes) if mode == "async"]
        self.alike: dict[tuple[Segment, ...], list[int]] = {}  # ops of the same segments, in different layers
        for index, op in enumerate(self.ops):
            self.alike.setdefault(tuple([part.segment for part in op]), []).append(index)

    @cached_property
    def block_spans(self) -> dict[tuple[int, int], tuple[int, int]]:
        """For each (half, block): its first op on the compute stream, and the next there after its last."""
        computing = [index for index, mode in enumerate(self.modes) if mode != "async"]
        spans: dict[tuple[int, int], tuple[int, int]] = {}
        for index, following in pairwise([*computing, len(self.ops)]):
            for _, half, block in self.ops[index]:
                spans[half, block] = spans.get((half, block), (index,))[0], following
        return spans


def _mode(segment: Segment) -> Mode:
    return "async" if is_dispatch(segment.collective) else "barrier" if segment.collective else "independent"


def _interleave(forward: list[Part], backward: list[Part]) -> tuple[list[Op], dict[int, int]]:
    """Each half computes up to its next dispatch or combine, then leaves the compute stream to the other."""
    ops: list[Op] = []
    needs: dict[int, int] = {}
    in_flight: dict[int, int] = {}  # by half
    for turns in zip_longest(_turns(backward), _turns(forward), fillvalue=list[Part]()):
        for half, turn in enumerate(turns):
            for op in _merged([part for part in turn if not part.segment.deferred]):
                if is_dispatch(op[0].segment.collective):
                    in_flight[half] = len(ops)
                elif half in in_flight:
                    needs[len(ops)] = in_flight.pop(half)
                ops.append(op)
            ops += _merged([part for part in turn if part.segment.deferred])
    return ops, needs


def _turns(parts: list[Part]) -> list[list[Part]]:
    turns: list[list[Part]] = [[]]
    for part in parts:
        turns[-1].append(part)
        if is_dispatch(part.segment.collective):
            turns.append([])
    return turns


def _merged(parts: list[Part]) -> list[Op]:
    ops: list[Op] = []
    for part in parts:
        if ops and not (part.segment.collective or ops[-1][0].segment.collective):
            ops[-1] += (part,)
        else:
            ops.append((part,))
    return ops
