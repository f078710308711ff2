"""The events of one rank's file for HolisticTraceAnalysis."""

from collections.abc import Iterator

import pandas as pd

from sim.analysis.breakdown import TRAFFIC
from sim.formats.chrome_trace.slices import MICROSECOND, Event, arguments, placement


def header(rank: int, devices: int) -> bytes:
    """HTA finds the rank by a text search that needs the space after the colon."""
    return f'{{"distributedInfo": {{"rank": {rank}, "world_size": {devices}}}}}'.encode()


def events(timeline: pd.DataFrame) -> Iterator[Event]:
    """HTA takes whole microseconds, and knows a transfer by its name alone."""
    kernels = timeline[timeline["kind"] != "host"]
    columns = [each.tolist() for each in (kernels["name"], kernels["kind"], *placement(kernels, MICROSECOND))]
    for name, kind, start, end, thread, shown in zip(*columns, arguments(kernels), strict=True):
        yield {
            "ph": "X",
            "cat": "kernel",
            "name": f"ncclDevKernel_{name}" if kind in TRAFFIC else name,
            "pid": 0,
            "tid": thread,
            "ts": start,
            "dur": end - start,
            "args": shown | {"stream": thread},
        }
