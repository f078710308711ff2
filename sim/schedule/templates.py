"""An action as a row of pieces: one pass after another, or a pair woven together on two streams."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise, zip_longest
from typing import NamedTuple

import numpy as np

from sim.engine.program import Mode
from sim.orders.action import Kind
from sim.schedule.beats import Beat, BeatMaker, is_exchange
from sim.workload.block import Block

Side = tuple[tuple[Block, ...], Kind]


class Part(NamedTuple):
    beat: Beat
    side: int  # which pass of the action
    slot: int  # which block of that pass's stage


Piece = tuple[Part, ...]  # several only if none has a collective


class Template:
    def __init__(self, maker: BeatMaker, sides: Sequence[Side], woven: bool) -> None:
        self.woven = woven
        self.needs: dict[int, int] = {}  # woven pieces that wait for an exchange
        runs = [list(_parts(maker, side, *sides[side], woven)) for side in range(len(sides))]
        if woven:
            self.pieces, self.needs = _weave(*runs)
        else:
            self.pieces = [(part,) for run in runs for part in run] or [(Part(Beat(), 0, 0),)]
        self.modes: list[Mode] = [_mode(piece[0].beat) if woven else "level" for piece in self.pieces]
        alike: dict[tuple[Beat, ...], list[int]] = {}
        for index, piece in enumerate(self.pieces):
            alike.setdefault(tuple([part.beat for part in piece]), []).append(index)
        self.seconds, self.recompute = np.zeros((2, len(self.pieces)))
        for same, indices in alike.items():
            self.seconds[indices] = sum(beat.seconds for beat in same)
            self.recompute[indices] = sum(beat.recompute_seconds for beat in same)
        self.exchanges = [index for index, mode in enumerate(self.modes) if mode == "exchange"]
        # Pieces of the same beats, in different layers, are listed together.
        self.with_experts = [indices for same, indices in alike.items() if any(b.expert_costs for b in same)]
        self.collectives = [
            (same[0].collective, indices) for same, indices in alike.items() if same[0].collective
        ]

    @cached_property
    def block_spans(self) -> dict[tuple[int, int], tuple[int, int]]:
        """For each (side, slot): its first piece on the compute stream, and the next there after its last."""
        computing = [index for index, mode in enumerate(self.modes) if mode != "exchange"]
        found: dict[tuple[int, int], tuple[int, int]] = {}
        for index, following in pairwise([*computing, len(self.pieces)]):
            for _, side, slot in self.pieces[index]:
                found[side, slot] = found.get((side, slot), (index,))[0], following
        return found


def _parts(maker: BeatMaker, side: int, blocks: tuple[Block, ...], kind: Kind, woven: bool) -> Iterator[Part]:
    for slot in range(len(blocks)) if kind == "F" else reversed(range(len(blocks))):
        for beat in maker.of(blocks[slot], kind, woven and kind == "B"):
            yield Part(beat, side, slot)


def _mode(beat: Beat) -> Mode:
    return "exchange" if is_exchange(beat.collective) else "level" if beat.collective else "loose"


def _weave(forward: list[Part], backward: list[Part]) -> tuple[list[Piece], dict[int, int]]:
    """Each half computes up to its next exchange, then hands the compute stream to the other."""
    pieces: list[Piece] = []
    needs: dict[int, int] = {}
    in_flight: dict[int, int] = {}  # by half
    for turn in zip_longest(_segments(backward), _segments(forward), fillvalue=list[Part]()):
        for half, segment in enumerate(turn):
            for piece in _merged([part for part in segment if not part.beat.trailing]):
                if is_exchange(piece[0].beat.collective):
                    in_flight[half] = len(pieces)
                elif half in in_flight:
                    needs[len(pieces)] = in_flight.pop(half)
                pieces.append(piece)
            pieces += _merged([part for part in segment if part.beat.trailing])
    return pieces, needs


def _segments(parts: list[Part]) -> list[list[Part]]:
    segments: list[list[Part]] = [[]]
    for part in parts:
        segments[-1].append(part)
        if is_exchange(part.beat.collective):
            segments.append([])
    return segments


def _merged(parts: list[Part]) -> list[Piece]:
    pieces: list[Piece] = []
    for part in parts:
        if pieces and not (part.beat.collective or pieces[-1][0].beat.collective):
            pieces[-1] += (part,)
        else:
            pieces.append((part,))
    return pieces
