"""A small model and random routing for the tests of trace files."""

import numpy as np

import sim

MOE = {"experts": 4, "top_k": 2, "expert_hidden": 64, "dense_layers": 1}
BASE = {
    "model": {
        "layers": 4,
        "mtp_layers": 1,
        "hidden": 64,
        "heads": 2,
        "ffn_hidden": 64,
        "vocab": 64,
        "moe": MOE,
    },
    "cluster": {"device": "h100", "devices": 2},
    "training": {"seq_len": 16, "global_batch": 2},
}
COUNT_AXES = ["step", "micro_batch", "layer", "source", "expert"]
LOADS = [[4, 3, 1, 0], [1, 1, 1, 1], [0, 2, 2, 2]]


def scenario(path, overrides=None, **routing):
    return sim.load(BASE | {"routing": {"trace": str(path), **routing}}, overrides)


def read(path, overrides=None, **routing):
    return scenario(path, overrides, **routing).inputs.trace


def random_ids(seed, shape):
    return np.random.default_rng(seed).random((*shape, 4)).argsort()[..., :2]


def count_ids(ids):
    """[..., token, k] to [..., expert]."""
    return (ids[..., None] == np.arange(4)).sum(axis=(-3, -2))


def random_counts(seed):
    steps, batches, senders = np.random.default_rng(seed).integers(1, 4, 3)
    return count_ids(random_ids(seed, (steps, batches, 3, senders, 20)))
