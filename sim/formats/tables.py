"""CSV as people and spreadsheets save it, with the file's line number kept for every row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sim.spec.documents import read_bytes
from sim.spec.errors import ScenarioError

TABLE_BYTES = 256 * 2**20
TABLE_CELLS = 100_000_000
SEPARATORS = ",;\t|"
HEADER_WITHIN_ROWS = 50
_CELLS_AT_ONCE = 200_000

Cells = NDArray[Any]  # of numpy's variable-width strings
_TEXT = np.dtypes.StringDType()


def _notation(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands}'\u2019\s]\d{{3}})+|\d+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}  # by decimal mark


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    names: tuple[str, ...]  # as `column_name` gives them; a column without one is unnamed_N
    cells: Cells  # [row, column], stripped
    lines: NDArray[np.int64]  # the file's line for each row, from 1
    header_line: int
    separator: str

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def take(self, rows: NDArray[Any]) -> Self:
        """The rows that a mask or an array of indices picks."""
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def text(self, name: str) -> Cells:
        if name not in self.names:
            found = ", ".join(self.names[:12])
            raise ScenarioError(f"{self.path}, line {self.header_line}: no column '{name}'; found {found}")
        return self.cells[:, self.names.index(name)]

    def numbers(self, name: str, *, empty: float | None = None) -> NDArray[np.float64]:
        """Finite numbers. An empty cell is an error unless `empty` gives its value, such as nan."""
        return self.matrix([name], empty=empty)[:, 0]

    def matrix(self, names: Sequence[str], *, empty: float | None = None) -> NDArray[np.float64]:
        """[row, name] for columns that are written in one notation."""
        cells = np.stack([self.text(name) for name in names], axis=1)
        blank = cells == ""
        if empty is not None:
            cells[blank] = "0"
        values = self._plain(cells)
        if values is None:
            values = self._formatted(cells, names)
        if empty is not None:
            values[blank] = empty
        return values

    def _plain(self, cells: Cells) -> NDArray[np.float64] | None:
        """Where commas do not separate the cells, a dot may mark thousands."""
        with suppress(ValueError):
            if self.separator == "," or not (np.strings.find(cells, ".") >= 0).any():
                values = cells.astype(np.float64)
                return values if np.isfinite(values).all() else None
        return None

    def _formatted(self, cells: Cells, names: Sequence[str]) -> NDArray[np.float64]:
        """Read with a decimal point and with a decimal comma; the cells must settle which is meant."""
        texts = cells.ravel().tolist()
        readings = [_reading(texts, mark).reshape(cells.shape) for mark in _NOTATIONS]
        best = max(readings, key=lambda reading: np.isfinite(reading).sum())
        for row, column in np.argwhere(~np.isfinite(best))[:1]:
            found = repr(cells[row, column][:40]) if cells[row, column] else "empty"
            raise ScenarioError(f"{self.where(row)}: {names[column]} is {found}; expected a number")
        point, comma = readings
        if np.isfinite(point).all() and np.isfinite(comma).all():
            for row, column in np.argwhere(point != comma)[:1]:
                raise ScenarioError(
                    f"{self.where(row)}: {names[column]} {cells[row, column]!r} is ambiguous: it may be "
                    f"{point[row, column]:g} or {comma[row, column]:g}; save the file without thousands "
                    "separators, or with other than three decimals"
                )
        return best


def column_name(text: str) -> str:
    """'Micro Batch ' and 'micro-batch' are both micro_batch."""
    return re.sub(r"[\s_-]+", "_", text.strip().lstrip("#").strip().lower())


def read_table(path: Path, expect: Collection[str] = ()) -> Table:
    """The table in `path`. The names in `expect` need not all be there: they tell the header from a title."""
    content = read_bytes(path, TABLE_BYTES)
    try:
        separator, header_line, header = _find_header(path, content, expect)
        rows = _rows(path, content, separator, after_line=header_line)
        cells, lines = _collect(path, rows, len(header))
    except UnicodeDecodeError:
        raise _not_text(path) from None
    filled = cells != ""
    used = [index for index, name in enumerate(header) if name or filled[:, index].any()]
    names = tuple(header[index] or f"unnamed_{index + 1}" for index in used)
    for name, count in Counter(names).most_common(1):
        if count > 1:
            way_out = "keep one" if name[0].isalpha() else "is the header missing?"
            raise ScenarioError(f"{path}, line {header_line}: {count} columns are named '{name}'; {way_out}")
    if not filled.any():
        raise ScenarioError(f"{path}: no rows below the header on line {header_line}")
    cells = cells if len(used) == len(header) else cells[:, used]
    table = Table(path, names, cells, lines, header_line, separator)
    return table if filled.any(axis=1).all() else table.take(filled.any(axis=1))


def _not_text(path: Path) -> ScenarioError:
    return ScenarioError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'")


def _rows(path: Path, content: bytes, separator: str, after_line: int = 0) -> Iterator[tuple[int, list[str]]]:
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", newline="")
    reader = csv.reader(islice(text, after_line, None), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if row:
                yield after_line + reader.line_num, row
    except csv.Error as error:
        raise ScenarioError(f"{path}, line {after_line + reader.line_num}: {error}") from None


def _find_header(path: Path, content: bytes, expect: Collection[str]) -> tuple[str, int, list[str]]:
    """The separator, line and names of the first row that looks most like a header."""
    if b"\0" in content:
        raise _not_text(path)
    candidates = []
    for separator in SEPARATORS:
        with suppress(ScenarioError):  # under the wrong separator a wide row is one oversized cell
            for line, row in islice(_rows(path, content, separator), HEADER_WITHIN_ROWS):
                names = [column_name(cell) for cell in row]
                if any(names) and not row[0].lower().startswith("sep="):
                    candidates.append((separator, line, names))
    if not candidates:
        raise ScenarioError(f"{path}: it is empty, or holds no table")

    def likeness(candidate: tuple[str, int, list[str]]) -> tuple[int, ...]:
        _, line, names = candidate
        filled = [index for index, name in enumerate(names) if name]
        words = sum(name[:1].isalpha() for name in names)
        return len(filled) > 1, len(set(expect).intersection(names)), words, filled[-1], -line

    return max(candidates, key=likeness)


def _collect(
    path: Path, rows: Iterable[tuple[int, list[str]]], width: int
) -> tuple[Cells, NDArray[np.int64]]:
    """Cells go into arrays a batch at a time: as Python strings they take four times the memory."""
    batches, lines = [], []
    batch: list[str] = []
    for line, row in rows:
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise ScenarioError(
                    f"{path}, line {line}: {len(row)} cells under a header of {width}; "
                    "remove the extra ones, or quote a cell that holds the separator"
                )
            row = row[:width] + [""] * (width - len(row))
        batch += row
        lines.append(line)
        if len(batch) >= _CELLS_AT_ONCE:
            if len(lines) * width > TABLE_CELLS:
                raise ScenarioError(f"{path}: more cells than the limit of {TABLE_CELLS:,}")
            batches.append(_packed(batch))
            batch = []
    batches.append(_packed(batch))
    return np.concatenate(batches).reshape(-1, width), np.array(lines, dtype=np.int64)


def _packed(cells: list[str]) -> Cells:
    return np.array(list(map(str.strip, cells)), dtype=_TEXT)


def _reading(texts: list[str], decimal: str) -> NDArray[np.float64]:
    """NaN where a text is no number with this decimal mark."""
    values = {
        text: float(re.sub(rf"[^-+\deE{decimal}]", "", text).replace(",", "."))
        for text in set(texts)
        if _NOTATIONS[decimal].fullmatch(text)
    }
    return np.array([values.get(text, np.nan) for text in texts], dtype=np.float64)
