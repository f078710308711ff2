"""The figures and plots in docs/studies. Arguments: any of layouts, trace, asic and attention."""

import sys
from pathlib import Path

from plots import axes, save

import sim

IMAGES = Path(__file__).parent.parent / "docs" / "images"
PADDED = {"routing.capacity_factor": 1.25, "routing.pad": True}
BANDWIDTH = "cluster.device.memory_bandwidth"
ATTENTION: dict[str, dict[str, object]] = {
    "Dense": {},
    "Sparse": {"model.mixers": ["sparse"], "model.indexer": {"heads": 64, "head_dim": 128, "top_k": 2048}},
    "Linear": {
        "model.mixers": ["kda", "kda", "kda", "attention"],
        "model.kda": {"heads": 64, "head_dim": 128},
    },
}
CORPORA: dict[str, dict[str, object]] = {
    "One of 128k": {"training.documents": None},
    "The long-context mix": {},
    "All of 4k": {"training.documents": 4096},
}
MIXING = ("attention", "indexer", "scan")
TERABYTES_A_SECOND = (0.125, 0.25, 0.5, 1, 2, 4)


def layouts() -> None:
    scenario = sim.load("deepseek-v3", {"routing.load": "balanced"})
    best = sim.search(scenario)
    print(best.drop(columns="layout.stage_layers").to_string(), best.attrs["considered"])
    grid = sim.sweep(
        "deepseek-v3", {"routing.load": ["balanced", "typical"], "layout.ep": [8, 16, 32, 64, 128]}
    )
    print(grid.to_string())
    plot = axes("expert parallelism", "step time (s)")
    for load, rows in grid.groupby("routing.load"):
        plot.plot(rows["layout.ep"].astype(str), rows["step_time_s"], "o-", label=f"{load} routing")
    plot.set_ylim(bottom=0)
    save(plot, IMAGES / "deepseek-layouts.svg")


def trace() -> None:
    remedies = sim.remedies(sim.load("replay")).remedies
    names = [
        f"{row['name']} ({row['dropped_share']:.0%} dropped)".replace(" (0% dropped)", "") for row in remedies
    ]
    print(*zip(names, (round(row["step_time_s"], 3) for row in remedies), strict=True), sep="\n")
    plot = axes("step time (s)", "", (7.0, 4.0))
    plot.barh(names[::-1], [row["step_time_s"] for row in remedies][::-1])
    save(plot, IMAGES / "skewed-trace.svg")


def asic() -> None:
    plot = axes("the ASIC's HBM bandwidth (TB/s)", "step time (s)")
    for name, settings in (("dropless", {}), ("padded", PADDED)):
        gpu, chip = (sim.load(f"moe-5t-{device}", settings) for device in ("gpu", "asic"))
        results = [sim.simulate(scenario) for scenario in (gpu, chip)]
        for result in results:
            print(name, result.name, result.step_time_s, result.mfu, result.comm_share, result.routing)
        print(name, "breaks even at", sim.solve(chip, BANDWIDTH, match=gpu).value)
        curve = sim.sweep(chip, {BANDWIDTH: [f"{rate} TB/s" for rate in TERABYTES_A_SECOND]})
        (line,) = plot.plot(
            list(map(str, TERABYTES_A_SECOND)), curve["step_time_s"], "o-", label=f"ASIC, {name}"
        )
        plot.axhline(results[0].step_time_s, color=line.get_color(), linestyle="--", label=f"H100, {name}")
    plot.set_ylim(bottom=0)
    save(plot, IMAGES / "asic.svg")


def attention() -> None:
    for name, mixers in ATTENTION.items():
        for corpus, documents in CORPORA.items():
            result = sim.simulate(sim.load("long-context", mixers | documents))
            mixing = sum(row["time_share"] for row in result.details.ledger.rows() if row["family"] in MIXING)
            waits = sum(result.breakdown_s[kind] for kind in ("imbalance", "bubble")) / result.step_time_s
            figures = f"{mixing:.0%} | {result.breakdown_s['cp'] / result.step_time_s:.0%} | {waits:.0%}"
            memory = f"{result.memory['peak_bytes'] / 2**30:.0f} GiB" + ", too much" * (
                not result.memory["fits"]
            )
            print(f"| {name} | {corpus} | {result.step_time_s:.1f} s | {figures} | {memory} |")


if __name__ == "__main__":
    studies = {"layouts": layouts, "trace": trace, "asic": asic, "attention": attention}
    for study in sys.argv[1:] or studies:
        studies[study]()
