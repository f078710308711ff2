"""Which links each transfer may have to share. Links that are used alike count as one."""

from collections import defaultdict

import numpy as np

from sim.hardware.link_ids import distinct
from sim.schedule.wiring import Channel
from sim.spec.arrays import Ints


def share_links(channels: list[Channel]) -> None:
    """Give each transfer its links, but for those that only its own stream uses."""
    channels = [channel for channel in channels if channel.uses and len(channel.crowded.links)]
    streams: defaultdict[int, set[object]] = defaultdict(set)
    for channel, classes in zip(channels, _link_classes(channels), strict=True):
        order = np.argsort(classes)
        names, starts = np.unique(classes[order], return_index=True)
        fullest = np.maximum.reduceat(np.array([use.loads for use in channel.uses])[:, order], starts, axis=1)
        for use, shares in zip(channel.uses, fullest.tolist(), strict=True):
            use.transfer.links = dict(zip(names.tolist(), shares, strict=True))
        mine = {use.stream for use in channel.uses}
        for name in names.tolist():
            streams[name] |= mine
    for channel in channels:
        for transfer, _, stream in channel.uses:
            transfer.links = {
                name: share
                for name, share in transfer.links.items()
                if share > 0 and (stream is None or len(streams[name]) > 1)
            }
        channel.uses.clear()


def _link_classes(channels: list[Channel]) -> list[Ints]:
    """For each link of each channel, a number that links share if the same channels load them alike."""
    if not channels:
        return []
    _, link = distinct(np.concatenate([c.crowded.links + c.shift for c in channels]))
    marks = np.random.default_rng(0).integers(1, 2**62, len(channels))
    patterns = [channel.crowded.pattern * mark for channel, mark in zip(channels, marks, strict=True)]
    digests = np.zeros(link.max() + 1, np.int64)
    np.add.at(digests, link, np.concatenate(patterns))
    classes = np.unique(digests, return_inverse=True)[1][link]
    return np.split(classes, np.cumsum([len(pattern) for pattern in patterns[:-1]]))
