"""A floor on how long one action takes, from the engine's own piece times, for all its versions at once."""

import numpy as np

from sim.schedule.passage import Passage
from sim.spec.arrays import Floats


def passage_seconds(passage: Passage, stops: Floats) -> Floats:
    """[case, version]. In each case the compute stream stands still for `stops[case, piece]` before each
    piece, and for the last entry at its end."""
    template = passage.template
    drags = np.array([transfer.drag if transfer else 0.0 for transfer in passage.transfers])
    pieces = np.maximum(passage.work + passage.wire * drags, passage.wire)
    if not template.woven:
        return np.asarray(pieces.sum(axis=1) + stops.sum(axis=1, keepdims=True))
    drag, stopping = drags[template.exchanges].min(), set(np.flatnonzero(stops.any(axis=0)).tolist())
    # [case, version, rank]: the end of work, and the stretch in which exchanges have run without a pause.
    free = opened = closed = np.zeros((len(stops), len(pieces), 1))
    landings: dict[int, Floats] = {}
    for index, mode in enumerate(template.modes):
        if index in stopping:
            stop = stops[:, index, None, None]
            free = np.where(stop > 0, _slowest(free) + stop, free)
        if mode == "exchange":
            start = _slowest(free)
            opened = np.where(start > closed, start, opened)
            landings[index] = closed = np.maximum(start, closed) + passage.wire[:, index, None]
            continue
        if index in template.needs:
            free = np.maximum(free, landings[template.needs[index]])
        if mode == "level":
            free = _slowest(free) + pieces[:, index, None]
        else:
            done = free + passage.by_rank.get(index, passage.work[:, index, None])
            slowed = np.maximum(free, opened)
            free = done + drag * np.maximum(np.minimum((done - slowed) / (1 - drag), closed - slowed), 0)
    return np.asarray(free.max(axis=2) + stops[:, -1:])


def _slowest(by_rank: Floats) -> Floats:
    return by_rank if by_rank.shape[2] == 1 else np.asarray(by_rank.max(axis=2, keepdims=True))
