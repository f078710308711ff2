"""The progress bar around a long study."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from typer import Exit

if TYPE_CHECKING:
    from sim.study.grid import Progress

INTERRUPTED = 130


@contextmanager
def with_progress(things: str, after_a_stop: str = "") -> Iterator["Progress"]:
    """Show a progress bar that counts `things`, and report Ctrl-C or lost workers in one line."""
    from sim.report.progress import progress_bar
    from sim.study.workers import WorkersLostError

    try:
        with progress_bar(things) as progress:
            yield progress
    except (KeyboardInterrupt, WorkersLostError) as stop:
        print(f"stepsim: {str(stop) or 'stopped'}{after_a_stop}", file=sys.stderr)
        raise Exit(INTERRUPTED if isinstance(stop, KeyboardInterrupt) else 1) from None
