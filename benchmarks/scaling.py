"""CPU time in yardsticks of each feature on a small and a large job, and its growth at ten times the size."""

import time
from collections.abc import Callable
from typing import Any

from yardstick import yardstick

import sim

Settings = dict[str, Any]
SMALL: Settings = {
    "model": "qwen3-30b",
    "cluster": {"device": "h100", "devices": 64},
    "layout": {"pp": 4, "ep": 16},
    "training": {"seq_len": 4096, "global_batch": 256},
    "routing": {"load": "typical"},
}
LARGE: Settings = {
    "model": "kimi-k2",
    "cluster.devices": 4096,
    "layout": {"pp": 8, "ep": 128},
    "training.global_batch": 16384,
}
BALANCED: Settings = {"routing.load": "balanced"}
FEATURES: dict[str, Settings] = {
    "1f1b, alltoall, rail": {},
    "interleaved": {"layout.vpp": 3},
    **{name: {"layout.schedule": name} for name in ("gpipe", "zb-h1", "zb-v")},
    **{
        f"{name}, woven": {"layout.schedule": name, "software.overlap": ["ep", "pp"]}
        for name in ("dualpipe", "dualpipe-v")
    },
    **{name: {"software.dispatcher": name} for name in ("allgather", "deepep")},
    "ZeRO-3": {"layout.zero": 3},
    "capacity": {"routing.capacity_factor": 1.25},
    "oversubscribed": {"cluster.scale_out": {"kind": "fat-tree", "nodes_per_leaf": 4, "oversubscription": 4}},
    "mesh": {"cluster.device": "mi300x"},
    "torus": {"cluster.device": "tpu-v5p"},
    "straggler, balanced": BALANCED | {"cluster.slow_devices": {5: 1.3}},
}
TENFOLD: dict[str, Settings] = {
    "layers": {"model.layers": 480},
    "micro-batches": {"training.global_batch": 2560},
    "experts": {"model.moe.experts": 1280},
    "devices": {"cluster.devices": 640, "training.global_batch": 2560},
}


def seconds(action: Callable[[], object]) -> float:
    began = time.process_time()
    action()
    return time.process_time() - began


def simulating(*layers: Settings) -> float:
    return seconds(
        lambda: sim.simulate(sim.load(SMALL, {k: v for layer in layers for k, v in layer.items()}))
    )


def main() -> None:
    unit = yardstick()
    plain = min(simulating() for _ in range(3))
    print("| Feature | 64 devices | 4,096 devices |\n|---|---|---|")
    for name, settings in FEATURES.items():
        print(
            f"| {name} | {simulating(settings) / unit:.2f} | {simulating(LARGE, settings) / unit:.1f} |",
            flush=True,
        )
    for name, settings in TENFOLD.items():
        print(f"ten times the {name}: {simulating(settings) / plain:.1f} times the time", flush=True)


if __name__ == "__main__":
    main()
