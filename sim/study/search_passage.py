"""How long one action takes when nothing disturbs it, from the engine's own piece times."""

import numpy as np

from sim.hardware.tiers import Floats
from sim.schedule.score import Passage


def passage_seconds(passage: Passage, stops: Floats | None = None) -> Floats:
    """[case, version]. In each case the compute stream stands still for `stops[case, cue]` before each cue,
    and for the last entry at its end."""
    template = passage.template
    stops = np.zeros((1, len(template.pieces) + 1)) if stops is None else stops
    drags = np.array([transfer.drag if transfer else 0.0 for transfer in passage.transfers])
    pieces = np.maximum(passage.work + passage.wire * drags, passage.wire)
    if not passage.template.woven:
        return np.asarray(pieces.sum(axis=1) + stops.sum(axis=1, keepdims=True))
    drag = drags[template.exchanges].min()
    # [case, version, rank]: the end of work, and the stretch in which exchanges have run without a pause.
    free = opened = closed = np.zeros((len(stops), len(pieces), 1))
    ends: list[Floats] = []
    for first, (mode, stop) in enumerate(zip(template.modes, stops.T, strict=False)):
        needs = template.needs.get(first)
        if stop[-1]:  # the last case stops wherever another does
            free = np.where((stop > 0)[:, None, None], _slowest(free) + stop[:, None, None], free)
        if mode == "exchange":
            start = _slowest(ends[-1])
            opened = np.where(start > closed, start, opened)
            closed = np.maximum(start, closed) + passage.wire[:, first, None]
            ends.append(closed)
            continue
        if needs is not None:
            free = np.maximum(free, ends[needs])
        if mode == "level":
            free = _slowest(free) + pieces[:, first, None]
        else:
            done = free + passage.by_rank.get(first, passage.work[:, first, None])
            slowed = np.maximum(free, opened)
            free = done + drag * np.maximum(np.minimum((done - slowed) / (1 - drag), closed - slowed), 0)
        ends.append(free)
    return np.asarray(free.max(axis=2) + stops[:, -1:])


def _slowest(by_rank: Floats) -> Floats:
    return by_rank if by_rank.shape[2] == 1 else np.asarray(by_rank.max(axis=2, keepdims=True))
