"""Which sparse layers take an earlier layer's choice of keys, as Megatron's two flags say it."""

from collections.abc import Sequence
from typing import NamedTuple


class Sharing(NamedTuple):
    """The first `offset` layers have indexers, and from there on one layer in every `period`."""

    period: int = 1
    offset: int = 0

    def source(self, layer: int) -> int:
        """The layer whose indexer chooses for this one; both count from 0."""
        return layer - max(layer + 1 - max(self.offset, 1), 0) % self.period


def sharing_of(mixers: Sequence[str]) -> Sharing | None:
    """The sharing that gives these layers; None if there is none."""
    if "sparse-shared" not in mixers:
        return Sharing()
    own = [layer for layer, mixer in enumerate(mixers) if mixer == "sparse"]
    first_shared = mixers.index("sparse-shared")
    start = max(layer for layer in own if layer < first_shared)
    sharing = Sharing(next((layer for layer in own if layer > start), len(mixers)) - start, start + 1)
    latest = start
    for layer, mixer in enumerate(mixers):
        latest = layer if mixer == "sparse" else latest
        if mixer.startswith("sparse") and sharing.source(layer) != latest:
            return None
    return sharing
