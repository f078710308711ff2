"""The time to simulate each shipped scenario with newer layers, over that of a plain model of its depth."""

import time
from typing import Any

import sim
from sim.spec.mixers import SECTIONS

SCENARIOS = (
    "qwen3-next-80b", "kimi-linear-48b", "kimi-k3", "nemotron-3-nano", "nemotron-3-super",
    "deepseek-v3.2", "deepseek-v4-flash", "minimax-m3", "gemma-4-26b",
)  # fmt: skip
NEWER = (
    *SECTIONS.values(), "mixers", "ffns", "attention_gate", "hyper_connections", "attention_residual_block",
    "moe.latent", "moe.branch_norms", "window",
)  # fmt: skip
RUNS = 3


def seconds(name: str, overrides: dict[str, Any]) -> float:
    """The best CPU time of a few runs."""
    scenario, times = sim.load(name, overrides), []
    for _ in range(RUNS):
        began = time.process_time()
        sim.simulate(scenario)
        times.append(time.process_time() - began)
    return min(times)


if __name__ == "__main__":
    for name in SCENARIOS:
        plain = seconds(name, {f"model.{key}": None for key in NEWER})
        print(f"{name}: {seconds(name, {}) / plain:.2f} x")
