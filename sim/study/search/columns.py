"""A space's layer configs as columns of numbers."""

import numpy as np

from sim.study.search.cost_model import ExpertConfig, ScreenCosts
from sim.study.search.space import LayerConfig, Space


class Columns:
    """Arrays and lists are [layer config]. `dense_of` indexes `dense_configs`, of the dense side alone."""

    def __init__(self, space: Space) -> None:
        self.space, self.costs, configs = space, ScreenCosts(space), space.layer_configs
        sizes = [
            (each.tp, each.cp, each.ep, each.etp, each.micro_batch, each.dp_shard or 0) for each in configs
        ]
        self.tp, self.cp, self.ep, self.etp, self.micro_batch, self.dp_shard = np.array(sizes).T
        shards = np.where([each.sequence_parallel is False for each in configs], 1, self.tp)
        self.tokens = self.micro_batch * space.base.training.seq_len // (self.cp * shards)
        numbers: dict[LayerConfig, int] = {}
        self.dense_of = np.array(
            [numbers.setdefault(each._replace(ep=1, etp=1, dp_shard=None), len(numbers)) for each in configs]
        )
        self.dense_configs = list(numbers)
        self.expert_configs = [
            ExpertConfig(tokens, each.ep, each.etp, each.recompute)
            for tokens, each in zip(self.tokens.tolist(), configs, strict=True)
        ]
