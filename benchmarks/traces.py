"""Published routing data loads with its published skew, and a large per-token trace streams.

python benchmarks/traces.py SHARED_FOLDER [--megabytes 1000] [--tokens 4096]
"""

import argparse
import csv
import json
import multiprocessing
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from measuring import peak_bytes

import sim
from sim.spec.trace import Trace

PEAK_BYTES = 500e6
TIME_RATIO = 1.5
PRINTED_TO = 0.001  # skew.csv has three decimals
RANKS, EXPERTS, TOP_K, LAYERS, MICRO_BATCHES = 8, 256, 8, range(3, 61), 2

MODELS: dict[str, Any] = {
    "deepseek": "deepseek-v3",
    "olmoe": "olmoe-1b-7b",
    "mixtral": "mixtral-8x7b",
    "smartmoe": {"base": "mixtral-8x7b", "layers": 24, "moe": {"experts": 32, "top_k": 2}},
}
SMARTMOE_AXES = ["step", "source", "layer", "micro_batch", "expert"]


def load(model: Any, routing: dict[str, Any]) -> Trace:
    cluster, training = {"device": "h100", "devices": 8}, {"seq_len": 4096, "global_batch": 8}
    trace = sim.load(
        {"model": model, "cluster": cluster, "training": training, "routing": routing}
    ).inputs.trace
    assert trace is not None
    return trace


def skew_error(path: Path, family: str, part: str, rows: list[dict[str, str]]) -> float:
    routing: dict[str, Any] = {"trace": str(path)}
    if family == "smartmoe":
        routing["trace_axes"] = SMARTMOE_AXES
    elif part != "all":
        routing["trace_select"] = {"domain": part}
    trace = load(MODELS[family], routing)
    step = trace.steps.index(int(part.removeprefix("iter"))) if family == "smartmoe" else 0
    loads = trace.counts[step].sum(axis=(0, 2), dtype=np.float64)
    found = np.array([trace.layers, loads.sum(1), loads.max(1) / loads.mean(1), loads.std(1) / loads.mean(1)])
    published = [[float(row[key]) for row in rows] for key in ("layer", "assignments", "max_over_mean", "cv")]
    return float(np.abs(found - published).max())


def check_skew(folder: Path) -> bool:
    parts = defaultdict(list)
    with (folder / "skew.csv").open() as file:
        for row in csv.DictReader(file):
            parts[row["file"], row["slice"]].append(row)
    errors = defaultdict(list)
    for (name, part), rows in parts.items():
        if (family := name.split("_")[0]) in MODELS:  # the others count for each GPU, not each expert
            errors[family].append(skew_error(folder / name, family, part, rows))
    for family, found in errors.items():
        print(f"{family:9} {len(found):2} slices, largest difference {max(found):.4f} (target {PRINTED_TO})")
    return errors.keys() == MODELS.keys() and all(max(found) <= PRINTED_TO for found in errors.values())


def generate(folder: Path, size: float, tokens: int) -> int:
    """Whole steps as Megatron writes them, up to `size` bytes or just over; returns the assignments."""
    scores = np.random.default_rng(0).gumbel(size=(16, tokens, EXPERTS)) - np.log(np.arange(EXPERTS) + 10)
    bodies = [json.dumps(ids.tolist()) for ids in np.argsort(-scores)[..., :TOP_K] * 37 % EXPERTS]
    pass_bytes = len(bodies[0]) * RANKS * len(LAYERS)
    passes = MICRO_BATCHES * int(np.ceil(size / pass_bytes / MICRO_BATCHES))
    for rank in range(RANKS):
        with (folder / f"router_trace_rank{rank}.jsonl").open("w") as file:
            for index, layer in np.ndindex(passes, len(LAYERS)):
                head = {"step": index // MICRO_BATCHES, "stage": "pre_dispatch", "block": "decoder"}
                head |= {"layer": LAYERS[layer], "rank": rank, "num_tokens": tokens, "topk": TOP_K}
                file.write(
                    f'{json.dumps(head)[:-1]}, "top_indices": {bodies[(index + layer + rank) % 16]}}}\n'
                )
    return passes * len(LAYERS) * RANKS * tokens * TOP_K


def time_json(folder: Path) -> float:
    start = time.process_time()
    for path in folder.iterdir():
        with path.open() as file:
            for line in file:
                json.loads(line)
    return time.process_time() - start


def time_reader(folder: Path) -> tuple[float, int, int]:
    """Seconds, the process's peak resident bytes, and the assignments counted."""
    load("deepseek-v3", {"trace": str(folder / "warm-up.csv")})
    start = time.process_time()
    trace = load("deepseek-v3", {"trace": str(folder / "ranks")})
    seconds = time.process_time() - start
    peak = peak_bytes()
    return seconds, peak, int(trace.counts.sum(dtype=np.float64))


def check_streaming(size: float, tokens: int) -> bool:
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        folder = Path(name)
        (ranks := folder / "ranks").mkdir()
        (folder / "warm-up.csv").write_text("layer,expert,tokens\n" + "".join(f"3,{e},1\n" for e in range(8)))
        written = pool.submit(generate, ranks, size, tokens).result()
        megabytes = sum(path.stat().st_size for path in ranks.iterdir()) / 1e6
        bare = pool.submit(time_json, ranks).result()
        seconds, peak, counted = pool.submit(time_reader, folder).result()
    print(f"{megabytes:.0f} MB in records of {tokens} tokens: {counted:,} of {written:,} assignments counted")
    print(
        f"CPU time {seconds:.1f} s, json.loads {bare:.1f} s, ratio {seconds / bare:.2f} (target {TIME_RATIO})"
    )
    print(f"peak memory {peak / 1e6:.0f} MB (target {PEAK_BYTES / 1e6:.0f})")
    return counted == written and seconds <= TIME_RATIO * bare and peak < PEAK_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/routing")
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--tokens", type=int, default=4096, help="in each record")
    options = parser.parse_args()
    skew = check_skew(options.shared / "data" / "routing")
    streaming = check_streaming(options.megabytes * 1e6, options.tokens)
    return 0 if skew and streaming else 1


if __name__ == "__main__":
    sys.exit(main())
