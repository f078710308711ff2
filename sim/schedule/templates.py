"""An action as a row of pieces: one pass after another, or a pair woven together on two streams."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np

from sim.schedule.action import Kind
from sim.schedule.beats import Beat, BeatMaker, is_exchange
from sim.workload.block import Block
from sim.workload.operator import Collective

Mode = Literal["level", "loose", "exchange"]
Side = tuple[tuple[Block, ...], Kind]


class Part(NamedTuple):
    beat: Beat
    side: int  # which pass of the action
    slot: int  # which block of that pass's stage


class Cue(NamedTuple):
    """Pieces that become one task."""

    first: int
    stop: int
    mode: Mode = "level"
    needs: int | None = None  # a cue on the other stream


Piece = tuple[Part, ...]  # several only if none has a collective


class Template:
    def __init__(self, maker: BeatMaker, sides: Sequence[Side], may_weave: bool) -> None:
        self.woven = may_weave and all(
            any(block.expert_parameters for block in blocks) for blocks, _ in sides
        )
        runs = [list(_parts(maker, side, *sides[side], self.woven)) for side in range(len(sides))]
        if self.woven:
            self.pieces, self.cues = _weave(*runs)
        else:
            self.pieces = [(part,) for run in runs for part in run] or [(Part(Beat(), 0, 0),)]
            self.cues = _cues_by_block(self.pieces)
        beats = [piece[0].beat for piece in self.pieces]
        self.seconds = np.array([sum(part.beat.seconds for part in piece) for piece in self.pieces])
        self.recompute = np.array(
            [sum(part.beat.recompute_seconds for part in piece) for piece in self.pieces]
        )
        self.with_experts = [
            i for i, piece in enumerate(self.pieces) if any(p.beat.expert_costs for p in piece)
        ]
        self.collectives: dict[Beat, tuple[Collective, list[int]]] = {}
        for index, beat in enumerate(beats):
            if beat.collective:
                self.collectives.setdefault(beat, (beat.collective, []))[1].append(index)

    def block_cues(self) -> dict[tuple[int, int], tuple[int, int]]:
        """For each (side, slot): its first and last cue on the compute stream."""
        found: dict[tuple[int, int], tuple[int, int]] = {}
        for index, cue in enumerate(self.cues):
            for piece in self.pieces[cue.first : cue.stop] if cue.mode != "exchange" else ():
                for _, side, slot in piece:
                    found[side, slot] = found.get((side, slot), (index,))[0], index
        return found


def _parts(maker: BeatMaker, side: int, blocks: tuple[Block, ...], kind: Kind, woven: bool) -> Iterator[Part]:
    for slot in range(len(blocks)) if kind == "F" else reversed(range(len(blocks))):
        for beat in maker.beats(blocks[slot], kind, woven and kind == "B"):
            yield Part(beat, side, slot)


def _cues_by_block(pieces: list[Piece]) -> list[Cue]:
    starts = [i for i, piece in enumerate(pieces) if not i or piece[0][1:] != pieces[i - 1][0][1:]]
    return [Cue(first, stop) for first, stop in zip(starts, [*starts[1:], len(pieces)], strict=True)]


def _weave(forward: list[Part], backward: list[Part]) -> tuple[list[Piece], list[Cue]]:
    """Each half computes up to its next exchange, then hands the compute stream to the other."""
    pieces: list[Piece] = []
    cues: list[Cue] = []
    in_flight: list[int | None] = [None, None]

    def place(piece: Piece, needs: int | None = None) -> None:
        collective = piece[0].beat.collective
        mode: Mode = "exchange" if is_exchange(collective) else "level" if collective else "loose"
        cues.append(Cue(len(pieces), len(pieces) + 1, mode, needs))
        pieces.append(piece)

    for turn in zip_longest(_segments(backward), _segments(forward), fillvalue=list[Part]()):
        for half, segment in enumerate(turn):
            urgent = [part for part in segment if not part.beat.trailing]
            for piece in _merged(urgent):
                exchange = is_exchange(piece[0].beat.collective)
                place(piece, len(cues) - 1 if exchange else in_flight[half])
                in_flight[half] = len(cues) - 1 if exchange else None
            for piece in _merged([part for part in segment if part.beat.trailing]):
                place(piece)
    return pieces, cues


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
