"""CSV as people and spreadsheets save it, with the file's line number kept for every row."""

import csv
import io
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sim.formats.notations import readings
from sim.spec.documents import read_bytes
from sim.spec.errors import ScenarioError

TABLE_BYTES = 256 * 2**20
TABLE_CELLS = 100_000_000
SEPARATORS = ",;\t|"
HEADER_WITHIN_ROWS = 50
_CELLS_AT_ONCE = 20_000

Texts = NDArray[Any]  # of numpy's variable-width strings


@dataclass(frozen=True, eq=False)
class Table:
    """Cells repeat, so each points to its text, which is then stored and parsed far less often."""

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
        return f"{self.path}, line {self.lines[row]}"

    def take(self, rows: NDArray[Any]) -> Self:
        """The rows that a mask or an array of indices picks."""
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def text(self, name: str) -> Texts:
        return self.texts[self.cells[:, self._position(name)]]

    def numbers(self, name: str, *, empty: float | None = None) -> NDArray[np.float64]:
        """Finite numbers. An empty cell is an error unless `empty` gives its value, such as nan."""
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
    """'Micro Batch ' and 'micro-batch' are both micro_batch."""
    return re.sub(r"[\s_-]+", "_", text.strip().lstrip("#").strip().lower())


def read_table(path: Path, expect: Collection[str] = ()) -> Table:
    """The table in `path`. The names in `expect` need not all be there: they tell the header from a title."""
    content = read_bytes(path, TABLE_BYTES)
    try:
        header = _find_header(path, content, expect)
        table = _below(header, path, content)
    except UnicodeDecodeError:
        raise _not_text(path) from None
    filled = (table.texts != "")[table.cells]
    used = [index for index, name in enumerate(header.names) if name or filled[:, index].any()]
    names = tuple(header.names[index] or f"unnamed_{index + 1}" for index in used)
    [(name, times)] = Counter(names).most_common(1)
    if times > 1:
        way_out = "keep one" if name[0].isalpha() else "is the header missing?"
        raise ScenarioError(f"{path}, line {header.line}: {times} columns are named '{name}'; {way_out}")
    if not filled.any():
        raise ScenarioError(f"{path}: no rows below the header on line {header.line}")
    table = replace(table, names=names, cells=table.cells[:, used])
    return table if filled.all() else table.take(filled.any(axis=1))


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


def _find_header(path: Path, content: bytes, expect: Collection[str]) -> _Header:
    """The first of the rows that look most like a header, under any separator."""
    if b"\0" in content:
        raise _not_text(path)
    candidates = []
    for separator in SEPARATORS:
        with suppress(ScenarioError):  # under the wrong separator a wide row is one oversized cell
            for line, row in islice(_rows(path, content, separator), HEADER_WITHIN_ROWS):
                names = [column_name(cell) for cell in row]
                if any(names) and not row[0].lower().startswith("sep="):
                    candidates.append(_Header(separator, line, names))
    if not candidates:
        raise ScenarioError(f"{path}: it is empty, or holds no table")

    def likeness(header: _Header) -> tuple[int, ...]:
        filled = [index for index, name in enumerate(header.names) if name]
        expected = set(expect).intersection(header.names)
        words = sum(name[:1].isalpha() for name in header.names)
        return len(filled) > 1, len(expected), words, filled[-1], -header.line

    return max(candidates, key=likeness)


def _below(header: _Header, path: Path, content: bytes) -> Table:
    """A batch at a time, since Python's strings take many times the memory of the arrays."""
    width, rows = len(header.names), _rows(path, content, header.separator, after_line=header.line)
    texts, cells, lines = [], array("i"), array("q")
    numbers = count()
    while True:
        batch: list[str] = []
        for line, row in islice(rows, 1 + _CELLS_AT_ONCE // width):
            batch += row if len(row) == width else _fitted(row, width, path, line)
            lines.append(line)
        if len(lines) * width > TABLE_CELLS:
            raise ScenarioError(f"{path}: more cells than the limit of {TABLE_CELLS:,}")
        index: defaultdict[str, int] = defaultdict(numbers.__next__)  # a new text takes the next number
        cells.fromlist([index[text] for text in batch])
        texts.append(np.array([text.strip() for text in index], dtype=np.dtypes.StringDType()))
        if not batch:
            break
    return Table(
        path,
        tuple(header.names),
        np.concatenate(texts),
        np.asarray(cells).reshape(-1, width),
        np.asarray(lines),
        header.line,
        header.separator,
    )


def _fitted(row: list[str], width: int, path: Path, line: int) -> list[str]:
    """Spreadsheets leave off the empty cells at the end of a row, or add some."""
    if "".join(row[width:]).strip():
        raise ScenarioError(
            f"{path}, line {line}: {len(row)} cells under a header of {width}; "
            "remove the extra ones, or quote a cell that holds the separator"
        )
    return row[:width] + [""] * (width - len(row))
