"""Which links each transfer may have to share. Links that are used alike count as one."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from sim.cost.communicators import Communicator
from sim.hardware.link_ids import distinct
from sim.spec.arrays import Ints


def share_links(communicators: Iterable[Communicator]) -> None:
    """Give each transfer its links, but for those that only its own stream uses."""
    used = [each for each in communicators if each.uses and len(each.together.links)]
    streams: defaultdict[int, set[object]] = defaultdict(set)
    for each, classes in zip(used, _link_classes(used), strict=True):
        order = np.argsort(classes)
        names, starts = np.unique(classes[order], return_index=True)
        fullest = np.maximum.reduceat(np.array([use.loads for use in each.uses])[:, order], starts, axis=1)
        for use, shares in zip(each.uses, fullest.tolist(), strict=True):
            use.transfer.links = dict(zip(names.tolist(), shares, strict=True))
        mine = {use.stream for use in each.uses}
        for name in names.tolist():
            streams[name] |= mine
    for each in used:
        for transfer, _, stream in each.uses:
            transfer.links = {
                name: share
                for name, share in transfer.links.items()
                if share > 0 and (stream is None or len(streams[name]) > 1)
            }
        each.uses.clear()


def _link_classes(used: list[Communicator]) -> list[Ints]:
    """For each link of each communicator, a number that links share if the same ones load them alike."""
    if not used:
        return []
    _, link = distinct(np.concatenate([each.together.links + each.shift for each in used]))
    marks = np.random.default_rng(0).integers(1, 2**62, len(used))
    patterns = [each.together.pattern * mark for each, mark in zip(used, marks, strict=True)]
    digests = np.zeros(link.max() + 1, np.int64)
    np.add.at(digests, link, np.concatenate(patterns))
    classes = np.unique(digests, return_inverse=True)[1][link]
    return np.split(classes, np.cumsum([len(pattern) for pattern in patterns[:-1]]))
