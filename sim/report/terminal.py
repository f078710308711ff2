"""What all terminal output shares. Users' text is never read as markup."""

import shutil
import sys
from collections.abc import Iterable, Sequence

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table


def console(stderr: bool = False) -> Console:
    # Piped output is not squeezed into 80 columns.
    width = (
        None
        if (sys.stderr if stderr else sys.stdout).isatty()
        else max(150, shutil.get_terminal_size().columns)
    )
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr, width=width)


def table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1, title: str | None = None
) -> Table:
    """The first `left` columns are text; the rest are figures."""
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


def bar(share: float, width: int = 30) -> str:
    return "#" * round(share * width)
