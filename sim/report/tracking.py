"""A progress bar over a list of simulations, shown only to a person."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.progress import track

from sim.report.terminal import console

Item = TypeVar("Item")


def tracked(items: Sequence[Item]) -> Iterable[Item]:
    if not sys.stderr.isatty():
        return items
    return track(items, "Simulating", console=console(stderr=True), transient=True)
