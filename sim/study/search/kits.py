"""A space's kits as columns of numbers."""

from functools import cache

import numpy as np

from sim.spec.arrays import Ints
from sim.study.search.meter import ExpertKit, Meter
from sim.study.search.space import Kit, Space


class Kits:
    def __init__(self, space: Space) -> None:
        self.space, self.meter = space, Meter(space)
        sizes = [(kit.tp, kit.cp, kit.ep, kit.etp, kit.micro_batch) for kit in space.kits]
        self.tp, self.cp, self.ep, self.etp, self.micro_batch = np.array(sizes).T
        shards = np.where([kit.sequence_parallel is False for kit in space.kits], 1, self.tp)
        self.tokens = self.micro_batch * space.base.training.seq_len // (self.cp * shards)
        self.dense_kits, self.dense_of = _distinct([kit._replace(ep=1, etp=1) for kit in space.kits])
        self.expert_kits = [
            ExpertKit(tokens, kit.ep, kit.etp, kit.recompute)
            for tokens, kit in zip(self.tokens.tolist(), space.kits, strict=True)
        ]
        self.gradient_rates = cache(self.meter.gradient_rates)


def _distinct(kits: list[Kit]) -> tuple[list[Kit], Ints]:
    numbers: dict[Kit, int] = {}
    back = np.array([numbers.setdefault(kit, len(numbers)) for kit in kits])
    return list(numbers), back
