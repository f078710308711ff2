"""What surrounds long work: no input may be overwritten, and a stop is reported in one line."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Exit

from sim.spec.errors import ScenarioError

if TYPE_CHECKING:
    from sim.loading import Source
    from sim.study.grid import Progress

INTERRUPTED = 130


def check_outputs(
    outputs: list[Path | None], files: Iterable[str | Path | None], scenarios: Iterable["Source"] = ()
) -> None:
    """Each output can be written, and is none of these files, of a scenario's or of the other outputs."""
    if not any(outputs):
        return
    from sim.formats.output import check_writable
    from sim.loading import files_of

    inputs = chain(files, *map(files_of, scenarios))
    taken = {Path(path).resolve() for path in inputs if path and os.path.isfile(path)}  # noqa: PTH113
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ScenarioError(
                f"{path}: this command already reads or writes that file; choose another name"
            )
        check_writable(path)
        taken.add(path.resolve())


@contextmanager
def watched(things: str, after_a_stop: str = "") -> Iterator["Progress"]:
    from sim.report.progress import progress_bar
    from sim.study.workers import WorkersLostError

    try:
        with progress_bar(things) as progress:
            yield progress
    except (KeyboardInterrupt, WorkersLostError) as stop:
        print(f"stepsim: {str(stop) or 'stopped'}{after_a_stop}", file=sys.stderr)
        raise Exit(INTERRUPTED if isinstance(stop, KeyboardInterrupt) else 1) from None
