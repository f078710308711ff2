"""CPU seconds and peak memory of a call or a command, each in a process of its own."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import median
from typing import NamedTuple

_RSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def shown(self, yardstick: float) -> str:
        return f"{float(f'{self.seconds / yardstick:.2g}'):g} Y, {self.megabytes:,.0f} MB"


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_BYTES


def of_calls(*calls: Callable[[], object]) -> Cost:
    """The median call. Each must pickle; the modules that it names are imported before the clock starts."""
    return _apart(partial(_time_calls, calls))


def of_command(*arguments: str) -> Cost:
    """The whole process, imports included."""
    return _apart(partial(_time_command, arguments))


def _apart(measure: Callable[[], Cost]) -> Cost:
    # A child of this process would start with its peak memory.
    with ProcessPoolExecutor(1, get_context("forkserver")) as pool:
        return pool.submit(measure).result()


def _time_command(arguments: tuple[str, ...]) -> Cost:
    command = [sys.executable, "-m", "sim", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        complaints = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"stepsim {' '.join(arguments)}: {complaints}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_BYTES / 1e6)


def _time_calls(calls: tuple[Callable[[], object], ...]) -> Cost:
    seconds = []
    for call in calls:
        began = time.process_time()
        call()
        seconds.append(time.process_time() - began)
    return Cost(median(seconds), peak_bytes() / 1e6)
