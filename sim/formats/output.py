"""Writing files whole or not at all."""

import csv
import io
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from sim.spec.errors import ScenarioError

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@")


def check_writable(path: str | Path) -> None:
    """Call before long work, so that a mistyped path costs nothing."""
    try:
        problem = _obstacle(Path(path))
    except OSError as error:
        problem = error.strerror
    if problem:
        raise ScenarioError(f"{path}: cannot write it: {problem}")


def _obstacle(path: Path) -> str | None:
    folder = Path(os.path.realpath(path)).parent
    if path.is_dir():
        return "it is a folder; name a file"
    if path.exists() and not os.access(path, os.W_OK):
        return "the file is read-only; choose another name"
    if _is_stream(path):
        return None
    if not folder.is_dir():
        return f"there is no folder {folder}; create it first"
    if not os.access(folder, os.W_OK | os.X_OK):
        return f"the folder {folder} is read-only; choose another"
    return None


def _is_stream(path: Path) -> bool:
    """A pipe or a device such as /dev/stdout, which must be written to and never replaced."""
    return path.exists() and not path.is_file()


@contextmanager
def open_output(path: str | Path) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once the block has finished."""
    check_writable(path)
    try:
        with Path(path).open("wb") if _is_stream(Path(path)) else _replacing(Path(path).resolve()) as file:
            yield file
    except OSError as error:
        raise ScenarioError(f"{path}: cannot write it: {error.strerror or error}") from None


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: str | Path, text: str) -> None:
    with open_output(path) as file:
        file.write(text.encode())


def write_csv(path: str | Path, rows: "Iterable[Mapping[str, Any]] | pd.DataFrame") -> None:
    """One column for each key of any row, or of a DataFrame without its index. None and NaN are empty."""
    records: Iterable[Iterable[Any]]
    if hasattr(rows, "itertuples"):
        frame: Any = rows
        names, records = list(frame.columns), frame.to_numpy(dtype=object, na_value=None)
    else:
        mappings: list[Any] = list(rows)
        names = list(dict.fromkeys(name for row in mappings for name in row))
        records = (map(row.get, names) for row in mappings)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, names))
    writer.writerows(map(_inert, record) for record in records)
    write_text(path, text.getvalue())


def _inert(cell: Any) -> Any:
    """A leading apostrophe makes a spreadsheet show text that it would otherwise run as a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return None if isinstance(cell, float) and cell != cell else cell
