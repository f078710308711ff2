"""`load` and `simulate` with each feature, on a small and a large job, and at ten times the size."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from jobs import LARGE, SMALL, Settings, run, with_graph, with_trace
from measuring import Cost, of_calls
from yardstick import yardstick

OVERLAPPED: Settings = {"software.overlap": ["ep", "pp"]}
BALANCED: Settings = {"routing.load": "balanced"}
THIN_TREE: Settings = {"cluster.scale_out": {"kind": "fat-tree", "nodes_per_leaf": 2, "oversubscription": 4}}


def features(job: Settings, folder: Path) -> Iterator[tuple[str, Settings]]:
    yield "1F1B, All-to-All, rails", {}
    yield "The same, balanced", BALANCED
    yield "Interleaved", {"layout.vpp": 4}
    yield from ((name, {"layout.schedule": name}) for name in ("gpipe", "zb-h1", "zb-v"))
    yield from (
        (f"{name} with the ep overlap", OVERLAPPED | {"layout.schedule": name})
        for name in ("1f1b", "dualpipe", "dualpipe-v")
    )
    yield from ((name, {"software.dispatcher": name}) for name in ("allgather", "deepep", "hybridep"))
    yield "ZeRO-3", {"layout.zero": 3}
    yield "A capacity limit", {"routing.capacity_factor": 1.25}
    yield "An oversubscribed fat tree", THIN_TREE
    yield "NVL72", {"cluster.device": "gb200"}
    yield "A mesh", {"cluster.device": "mi300x"}
    yield "A torus", {"cluster.device": "tpu-v5p"}
    yield "A graph file", with_graph(job, folder)
    yield "A straggler", {"cluster.slow_devices": {5: 1.3}}
    yield "A dead NIC", {"cluster.slow_links": [{"rank": 5, "dead": True}]}
    yield (
        "A dead mesh link",
        {"cluster.device": "mi300x", "cluster.slow_links": [{"between": [1, 2], "dead": True}]},
    )
    yield "A trace", with_trace(job, folder)
    yield "A trace by sender", with_trace(job, folder, by_sender=True)


def tenfold(folder: Path) -> Iterator[tuple[str, Settings, Settings]]:
    """Each with the changes to the large job before and after."""
    yield "layers", {}, {"model.layers": 940}
    yield "micro-batches", {}, {"training.global_batch": 40_960}
    yield "experts", {}, {"model.moe.experts": 1280}
    yield "devices", {}, {"cluster.devices": 20_480, "training.global_batch": 40_960}
    yield "steps of a trace", with_trace(LARGE, folder, 5), with_trace(LARGE, folder, 50)


def cost(job: Settings, changes: Settings) -> Cost:
    return of_calls(partial(run, job, changes))


def main() -> None:
    unit = yardstick()
    with TemporaryDirectory() as name:
        folder = Path(name)
        print("| Feature | Small | Large |\n|---|---|---|")
        for (feature, small), (_, large) in zip(
            features(SMALL, folder), features(LARGE, folder), strict=True
        ):
            print(
                f"| {feature} | {cost(SMALL, small).shown(unit)} | {cost(LARGE, large).shown(unit)} |",
                flush=True,
            )
        print("\n| Ten times the | Time | Peak memory |\n|---|---|---|")
        for what, before, after in tenfold(folder):
            time, memory = (
                more / less for more, less in zip(cost(LARGE, after), cost(LARGE, before), strict=True)
            )
            print(f"| {what} | {time:.1f} x | {memory:.1f} x |", flush=True)


if __name__ == "__main__":
    main()
