"""The rows of a CSV file below its header, as arrays in which each cell points to its text."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.spec.errors import ScenarioError

TABLE_CELLS = 100_000_000
TABLE_COLUMNS = 20_000  # more than a spreadsheet has; Arrow takes 10 kB for each

Texts = NDArray[Any]  # of numpy's variable-width strings


class Cells(NamedTuple):
    """A table's cells. They repeat, so a text is stored and parsed far less often than it occurs."""

    texts: Texts  # stripped
    indices: NDArray[np.int32]  # [row, column], into `texts`
    lines: NDArray[np.int64]  # [row]: the file's line that it ends on, from 1


def read_cells(path: Path, content: bytes, separator: str, header_line: int, width: int) -> Cells:
    """The rows after `header_line` of UTF-8 `content`, whose lines end in LF, each with `width` cells.

    Spreadsheets leave off the empty cells at the end of a row, or add some; both are put right.
    """
    body = b"".join(content.split(b"\n", header_line)[header_line:]).rstrip(b"\n") + b"\n"
    body = re.sub(rf' (?<![^{separator}\n] ) *"'.encode(), b'"', body)  # Arrow wants no space before a quote
    if (most_rows := body.count(b"\n")) * width > TABLE_CELLS:
        raise ScenarioError(f"{path}: more cells than the limit of {TABLE_CELLS:,}")
    usual = mode(
        [line.count(separator.encode()) + 1 for line in body[:100_000].splitlines() if line] or [width]
    )
    texts, indices = [np.array([""], np.dtypes.StringDType())], np.zeros((most_rows, width), np.int32)
    heights, too_wide = np.zeros(most_rows, np.int64), list[tuple[int, int]]()
    try:
        for rows, written, found in _batches(body, separator, usual, np.arange(most_rows)):
            indices[rows, : found.shape[1]] = found[:, :width] + sum(map(len, texts))
            texts.append(np.array([text.strip() for text in written], np.dtypes.StringDType()))
            heights[rows] = 1
            if "\n" in "".join(written):  # in a quoted cell
                heights[rows] += np.array([text.count("\n") for text in written])[found].sum(axis=1)
            overflowing = rows[(texts[-1][found[:, width:]] != "").any(axis=1)]
            too_wide += [(row, found.shape[1]) for row in overflowing[:1]]
    except ValueError:  # as ArrowInvalid is
        suspects = [(text.count(b'"') % 2, len(text) > TABLE_COLUMNS) for text in body.split(b"\n")]
        raise ScenarioError(
            f"{path}, line {header_line + 1 + suspects.index(max(suspects))}: the row is past the limit of "
            f"1 MiB or {TABLE_COLUMNS:,} cells; is a quote left open?"
        ) from None
    lines = header_line + np.cumsum(heights[heights > 0]).clip(max=most_rows)
    if too_wide:
        row, count = min(too_wide)
        raise ScenarioError(
            f"{path}, line {lines[row]}: {count} cells under a header of {width}; "
            "remove the extra ones, or quote a cell that holds the separator"
        )
    return Cells(np.concatenate(texts), indices[: len(lines)], lines)


def _batches(
    body: bytes | bytearray, separator: str, width: int, rows: NDArray[np.intp]
) -> Iterator[tuple[NDArray[np.intp], list[str], NDArray[np.int32]]]:
    """Each batch's share of the numbers in `rows`, its distinct texts, and [row, column] indices into them.

    Arrow reads rows of one width, so those of each other width are set aside and read afterwards.
    """
    import pyarrow as pa
    from pyarrow import csv

    if width > TABLE_COLUMNS:
        raise ValueError(width)
    others: defaultdict[int, tuple[bytearray, array[int]]] = defaultdict(lambda: (bytearray(), array("q")))

    def set_aside(row: Any) -> str:
        text, positions = others[row.actual_columns]
        text += f"{row.text}\n".encode()
        positions.append(row.number - 1)
        return "skip"

    names = [str(column) for column in range(width)]
    reader = csv.open_csv(
        pa.BufferReader(body),
        csv.ReadOptions(column_names=names, use_threads=False),
        csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    batches = [pa.concat_arrays(batch.columns).dictionary_encode() for batch in reader]
    kept = np.delete(rows, [position for _, positions in others.values() for position in positions])
    for encoded in batches:
        # Array.to_numpy would import pandas.
        found = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(encoded)).reshape(width, -1).T
        yield kept[: len(found)], encoded.dictionary.to_pylist(), found
        kept = kept[len(found) :]
    for other_width, (text, positions) in others.items():
        yield from _batches(text, separator, other_width, rows[positions])
