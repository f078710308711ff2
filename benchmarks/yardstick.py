"""The unit of speed, so that timings from different machines can be compared."""

import time
from collections.abc import Generator

import simpy

PROCESSES, EVENTS = 100, 1_000_000


def yardstick() -> float:
    """CPU seconds for 1,000,000 bare timeouts spread over 100 SimPy processes."""
    env = simpy.Environment()

    def tick() -> Generator[simpy.Event, None, None]:
        for _ in range(EVENTS // PROCESSES):
            yield env.timeout(1)

    for _ in range(PROCESSES):
        env.process(tick())
    began = time.process_time()
    env.run()
    return time.process_time() - began


if __name__ == "__main__":
    print(f"{yardstick():.3f} s")
