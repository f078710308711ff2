"""The sequences of a step as packs of documents, drawn from the user's lengths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

from sim.spec import limits
from sim.spec.arrays import Floats, Ints
from sim.spec.errors import ScenarioError

POOL, POOL_DOCUMENTS = 2048, 1_000_000  # a small batch is chosen from so many packs, if they hold no more


@dataclass(frozen=True, eq=False)
class Packs:
    """Documents are laid end to end and cut into sequences. The rest of a cut document starts the next."""

    lengths: Ints  # in tokens, each as likely as any other
    seq_len: int
    count: int  # of the step's sequences
    seed: int

    @cached_property
    def differ(self) -> bool:
        """Whether the packs are unlike. With one length, each starts with a new document."""
        return bool(self.lengths.min() < self.lengths.max())

    def check_size(self) -> None:
        """Refuse a step of more documents than the limit."""
        if (
            documents := (self.count if self.differ else 1) * self.seq_len / self.lengths.mean()
        ) > limits.PACKED_DOCUMENTS:
            message = f"{documents:,.0f} documents a step are past the limit of {limits.PACKED_DOCUMENTS:,}"
            raise ScenarioError(f"training.documents: {message}; lengths count tokens")

    def pairs(self, up_to: Callable[[Floats], Floats], chunks: int = 1) -> Floats:
        """[pack or 1, chunk]: the pairs in equal chunks. `up_to(n)` has those of a document's first n."""
        starts, chosen = self._drawn
        before = np.append(0.0, np.cumsum(up_to(np.diff(starts) * 1.0)))
        edges = self.seq_len * (chosen[:, None] + np.arange(chunks + 1) / chunks)
        document = np.searchsorted(starts, edges, side="right") - 1
        pairs: Floats = np.diff(before[document] + up_to(edges - starts[document]))
        return pairs

    @cached_property
    def _drawn(self) -> tuple[Ints, Ints]:
        """The token at which each document starts, then the end; and the packs that make the step."""
        if not self.differ:
            return np.append(np.arange(0, self.seq_len, self.lengths[0]), self.seq_len), np.zeros(1, np.int64)
        rng, each = np.random.default_rng([self.seed, self.seq_len]), self.seq_len / self.lengths.mean()
        pool = max(self.count, min(POOL, ceil(POOL_DOCUMENTS / each)))
        ends = np.zeros(1, np.int64)
        while ends[-1] < pool * self.seq_len:
            ends = np.append(ends, ends[-1] + np.cumsum(rng.choice(self.lengths, ceil(pool * each / 2))))
        starts = np.union1d(ends[ends < pool * self.seq_len], np.arange(pool + 1) * self.seq_len)
        # Even quantiles of cost, so that a step of a few packs is still a usual one.
        by_cost = np.argsort(np.bincount(starts[:-1] // self.seq_len, np.diff(starts) ** 2.0), kind="stable")
        return starts, rng.permutation(by_cost[(2 * np.arange(self.count) + 1) * pool // (2 * self.count)])
