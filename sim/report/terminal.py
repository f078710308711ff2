"""What all terminal output shares. Users' text is never read as markup."""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from sim.report import numbers
from sim.report.phrases import MEANINGS, largest_first


def console(stderr: bool = False) -> Console:
    """A console without markup, on standard output or error. Piped output is not squeezed into 80 columns."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else max(150, shutil.get_terminal_size().columns)
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr, width=width)


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1, title: str | None = None
) -> Table:
    """A table in the common style. The first `left` columns are text; the rest are figures."""
    result = Table(
        box=SIMPLE_HEAD,
        title=title,
        title_justify="left",
        title_style="bold",
        show_edge=False,
        pad_edge=False,
    )
    for index, header in enumerate(headers):
        result.add_column(header, justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(str, row))
    return result


def print_warnings(out: Console, warnings: Iterable[str], indent: str = "") -> None:
    """Print each warning in red."""
    for warning in warnings:
        out.print(f"{indent}Warning: {warning}", style="bold red")


def print_kinds_of_time(out: Console, seconds: Mapping[str, float], step: float) -> None:
    """Print a line with a bar for each kind of time, largest first. All times are in seconds."""
    for kind, time in largest_first(seconds, step):
        share = time / step
        bar = "#" * round(16 * share)
        out.print(f"  {kind:<10}{numbers.seconds(time):>10}{share:>7.1%}  {bar:<16} {MEANINGS[kind]}")
