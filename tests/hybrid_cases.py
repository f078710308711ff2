"""Small models of every kind of layer, and random scenarios that mix them with every recipe."""

import random
from contextlib import suppress
from typing import get_args

from core_cases import MLA, drawn, toy

import sim
from sim.spec.training import Tensor

INDEXER = {"heads": 4, "head_dim": 32, "top_k": 128}
MIXERS = {
    "delta-net": {"delta_net": {"key_heads": 4, "value_heads": 8, "key_dim": 32, "value_dim": 64}},
    "kda": {"kda": {"heads": 8, "head_dim": 64}},
    "mamba": {"mamba": {"heads": 16, "head_dim": 64, "groups": 2, "state": 32}},
    "sparse": {"indexer": INDEXER},
    "compressed": {
        "compressed": {
            "q_lora_rank": 96,
            "o_lora_rank": 48,
            "o_groups": 2,
            "window": 16,
            "ratios": [4, 128, 0],
        },
        "indexer": INDEXER,
    },
}
HOST_LINK = {"cluster.device.host_bandwidth": "10 GB/s"}
FP4 = {"cluster.device.flops.fp4": "400 TFLOP/s"}


def made_of(mixer, *others):
    return {f"model.{key}": value for key, value in (MIXERS[mixer] | {"mixers": [mixer, *others]}).items()}


def hybrid(seed, folder):
    """The overrides of a valid random scenario, with a file of lengths in `folder`."""
    rng, base = random.Random(seed), drawn(seed)
    pick, tensors = rng.choice, rng.sample(get_args(Tensor), 6)
    (lengths := folder / "lengths.txt").write_text("30\n100\n100\n700\n5000\n")
    options = [
        made_of(pick(list(MIXERS)), *pick([[], ["attention"]])),
        {"model.mla": MLA},
        {"model.attention_gate": True},
        pick([{"model.hyper_connections": 2}, {"model.attention_residual_block": 2}]),
        {"model.moe.latent": 128, "model.moe.branch_norms": True},
        {"model.mtp_layers": 2, "model.mtp_shared": True},
        {
            "training.precision": pick(["mxfp8", "fp8-blockwise", "nvfp4"]),
            "training.bf16_layers": [pick([0, 1]), 0],
        },
        {"training.fp8_attention": True, "training.precision_of": {"attention": "fp8"}},
        pick([{"training.optimizer": "muon"}, {"training.offload.optimizer": 0.5}]),
        {"training.recompute": pick(["full", "per-op"]), "training.keep": tensors[:3]},
        {"training.offload.activations": pick([tensors[3:], ["all"], ["layer_input"]])},
        {"training.documents": pick([256, 300, str(lengths), str(lengths)])},
    ]
    changes = base | HOST_LINK | FP4
    for index, option in enumerate(options):
        with suppress(sim.ScenarioError):
            if (index == 0 or rng.random() < 0.5) and toy(changes | option):
                changes |= option
    return changes
