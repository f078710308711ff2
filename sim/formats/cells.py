"""The bytes of a CSV file as rows, or as arrays in which each cell points to its text."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.spec.errors import ScenarioError

TABLE_CELLS = 100_000_000
_CELLS_AT_ONCE = 20_000  # Python's strings take many times the memory of the arrays
_ARROW_FROM_BYTES = 2**20  # for less, importing it takes longer than it saves

Texts = NDArray[Any]  # of numpy's variable-width strings


class Cells(NamedTuple):
    """Cells repeat, so their texts are stored and parsed far less often than they occur."""

    texts: Texts  # stripped
    indices: NDArray[np.int32]  # [row, column], into `texts`
    lines: NDArray[np.int64]  # the file's line for each row, from 1


class _Irregular(Exception):
    """The file has quotes or rows of other widths."""


@dataclass(frozen=True)
class Source:
    path: Path
    content: bytes
    separator: str

    def rows(self, after_line: int = 0) -> Iterator[tuple[int, list[str]]]:
        """Each with the line that it ends on."""
        text = io.TextIOWrapper(io.BytesIO(self.content), encoding="utf-8-sig", newline="")
        reader = csv.reader(islice(text, after_line, None), delimiter=self.separator, skipinitialspace=True)
        try:
            for row in reader:
                if row:
                    yield after_line + reader.line_num, row
        except csv.Error as error:
            raise ScenarioError(f"{self.path}, line {after_line + reader.line_num}: {error}") from None

    def cells(self, after_line: int, width: int) -> Cells:
        if len(self.content) >= _ARROW_FROM_BYTES:
            with suppress(_Irregular):
                return self._joined(self._regular_batches(after_line, width), width)
        return self._joined(self._batches(after_line, width), width)

    def _batches(self, after_line: int, width: int) -> Iterator[Cells]:
        rows = self.rows(after_line)
        while True:
            cells, lines = [], []
            for line, row in islice(rows, 1 + _CELLS_AT_ONCE // width):
                cells += row if len(row) == width else self._fitted(row, width, line)
                lines.append(line)
            if not lines:
                return
            index: defaultdict[str, int] = defaultdict(count().__next__)  # a new text takes the next number
            indices = np.array([index[text] for text in cells], dtype=np.int32)
            yield Cells(_stripped(index), indices.reshape(-1, width), np.array(lines))

    def _fitted(self, row: list[str], width: int, line: int) -> list[str]:
        """Spreadsheets leave off the empty cells at the end of a row, or add some."""
        if "".join(row[width:]).strip():
            raise ScenarioError(
                f"{self.path}, line {line}: {len(row)} cells under a header of {width}; "
                "remove the extra ones, or quote a cell that holds the separator"
            )
        return row[:width] + [""] * (width - len(row))

    def _regular_batches(self, after_line: int, width: int) -> Iterator[Cells]:
        """Arrow is several times quicker, but cannot number the lines unless each is one whole row."""
        import pyarrow as pa
        from pyarrow import csv as arrow

        names, line = [str(column) for column in range(width)], after_line + 1
        try:
            for batch in arrow.open_csv(
                pa.BufferReader(self.content),
                arrow.ReadOptions(column_names=names, skip_rows=after_line, use_threads=False),
                arrow.ParseOptions(delimiter=self.separator, quote_char=False, ignore_empty_lines=False),
                arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ):
                encoded = pa.concat_arrays(batch.columns).dictionary_encode()
                texts = encoded.dictionary.to_pylist()
                if '"' in "".join(texts):
                    raise _Irregular
                # Array.to_numpy would import pandas.
                by_column = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(encoded))
                indices = by_column.reshape(width, -1).T
                yield Cells(_stripped(texts), indices, np.arange(line, line + len(indices)))
                line += len(indices)
        except pa.ArrowInvalid:
            raise _Irregular from None

    def _joined(self, batches: Iterable[Cells], width: int) -> Cells:
        parts = [Cells(_stripped([]), np.empty((0, width), np.int32), np.empty(0, np.int64))]
        texts = cells = 0
        for batch in batches:
            parts.append(batch._replace(indices=batch.indices + texts))
            texts += len(batch.texts)
            cells += batch.indices.size
            if cells > TABLE_CELLS:
                raise ScenarioError(f"{self.path}: more cells than the limit of {TABLE_CELLS:,}")
        return Cells(*map(np.concatenate, zip(*parts, strict=True)))


def _stripped(texts: Iterable[str]) -> Texts:
    return np.array([text.strip() for text in texts], dtype=np.dtypes.StringDType())
