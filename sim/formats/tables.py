"""CSV as people and spreadsheets save it, with the file's line number kept for every row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sim.formats.cells import Texts, read_cells
from sim.formats.notations import readings
from sim.spec.documents import read_bytes
from sim.spec.errors import ScenarioError

TABLE_BYTES = 256 * 2**20
SEPARATORS = ",;\t|"
HEADER_WITHIN_ROWS = 50


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of a CSV file under their column names. Cells are kept as text until asked for as numbers."""

    path: Path
    names: tuple[str, ...]  # as `column_name` gives them; a column without one is unnamed_N
    texts: Texts  # stripped
    cells: NDArray[np.int32]  # [row, column], as indices into `texts`
    lines: NDArray[np.int64]  # the file's line for each row, from 1
    header_line: int
    separator: str

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        """The file and line of a row, for a message."""
        return f"{self.path}, line {self.lines[row]}"

    def take(self, rows: NDArray[Any]) -> Self:
        """The rows that a mask or an array of indices picks."""
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def text(self, name: str) -> Texts:
        """The cells [row] of a column, as stripped text."""
        return self.texts[self.cells[:, self._position(name)]]

    def numbers(self, name: str, *, empty: float | None = None) -> NDArray[np.float64]:
        """A column [row] of finite numbers. An empty cell is an error unless `empty` gives its value."""
        return self.matrix([name], empty=empty)[:, 0]

    def matrix(self, names: Sequence[str], *, empty: float | None = None) -> NDArray[np.float64]:
        """[row, name] for columns that are written in one notation, which their cells must settle."""
        cells = self.cells[:, [self._position(name) for name in names]]
        wanted = np.zeros(len(self.texts), dtype=bool)
        wanted[cells] = True
        if empty is not None:
            wanted &= self.texts != ""
        found = readings(self.texts[wanted], dots_may_group=self.separator != ",")
        tried = np.full((len(found), len(self.texts)), np.nan if empty is None else empty, dtype=np.float64)
        tried[:, wanted] = found
        unread = wanted & ~np.isfinite(tried)
        complete = tried[~unread.any(axis=1)]
        if not len(complete):
            row, column = min((np.argwhere(each[cells]) for each in unread), key=len)[0]  # the nearer miss
            text = self.texts[cells[row, column]]
            shown = repr(text[:40]) if text else "empty"
            raise ScenarioError(f"{self.where(row)}: {names[column]} is {shown}; expected a number")
        values, rival = complete[0], complete[-1]
        if (ambiguous := wanted & (values != rival)).any():
            row, column = np.argwhere(ambiguous[cells])[0]
            cell = cells[row, column]
            raise ScenarioError(
                f"{self.where(row)}: {names[column]} {self.texts[cell]!r} is ambiguous: it may be "
                f"{values[cell]:g} or {rival[cell]:g}; save the file without thousands separators, "
                "or with other than three decimals"
            )
        return np.asarray(values[cells])

    def _position(self, name: str) -> int:
        if name not in self.names:
            found = ", ".join(self.names[:12])
            raise ScenarioError(f"{self.path}, line {self.header_line}: no column '{name}'; found {found}")
        return self.names.index(name)


class _Header(NamedTuple):
    separator: str
    line: int
    names: list[str]


def column_name(text: str) -> str:
    """A header cell in lower case with underscores: 'Micro Batch ' and 'micro-batch' are micro_batch."""
    return re.sub(r"[\s_-]+", "_", text.strip().lstrip("#").strip().lower())


def read_table(path: Path, expect: Collection[str] = ()) -> Table:
    """The table in `path`. The names in `expect` need not all be there: they tell the header from a title."""
    content = read_bytes(path, TABLE_BYTES).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in content or content.decode(errors="replace").encode() != content:
        raise ScenarioError(f"{path}: not UTF-8 text; save it as 'CSV UTF-8'")
    header = _find_header(path, content, expect)
    texts, cells, lines = read_cells(path, content, header.separator, header.line, len(header.names))
    filled = (texts != "")[cells]
    used = [index for index, name in enumerate(header.names) if name or filled[:, index].any()]
    names = tuple(header.names[index] or f"unnamed_{index + 1}" for index in used)
    [(name, times)] = Counter(names).most_common(1)
    if times > 1:
        way_out = "keep one" if name[0].isalpha() else "is the header missing?"
        raise ScenarioError(f"{path}, line {header.line}: {times} columns are named '{name}'; {way_out}")
    if not filled.any():
        raise ScenarioError(f"{path}: no rows below the header on line {header.line}")
    table = Table(path, names, texts, cells[:, used], lines, header.line, header.separator)
    return table if filled.all() else table.take(filled.any(axis=1))


def _find_header(path: Path, content: bytes, expect: Collection[str]) -> _Header:
    """The first of the rows that look most like a header, under any separator."""
    candidates = []
    for separator in SEPARATORS:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")
        rows = csv.reader(text, delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):  # under the wrong separator a wide row is one oversized cell
            for row in islice(filter(None, rows), HEADER_WITHIN_ROWS):
                names = [column_name(cell) for cell in row]
                if any(names) and not row[0].lower().startswith("sep="):
                    candidates.append(_Header(separator, rows.line_num, names))
    if not candidates:
        raise ScenarioError(f"{path}: it is empty, or holds no table")

    def likeness(header: _Header) -> tuple[int, ...]:
        filled = [index for index, name in enumerate(header.names) if name]
        expected = set(expect).intersection(header.names)
        words = sum(name[:1].isalpha() for name in header.names)
        return len(filled) > 1, len(expected), words, filled[-1], -header.line

    return max(candidates, key=likeness)
