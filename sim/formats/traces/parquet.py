"""A Parquet file, seen as a table of columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from sim.formats.cells import TABLE_CELLS
from sim.formats.tables import column_name
from sim.spec.documents import open_input
from sim.spec.errors import ScenarioError


@dataclass(frozen=True, eq=False)
class ParquetTable:
    """The columns of a Parquet file, with the interface of `columns.Columns`."""

    path: Path
    names: tuple[str, ...]
    columns: pa.Table
    rows: NDArray[np.int64]  # the file's row for each, from 1

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, row: int) -> str:
        """The file and row number, for a message."""
        return f"{self.path}, row {self.rows[row]}"

    def take(self, rows: NDArray[Any]) -> Self:
        """The rows that a boolean mask [row] picks."""
        return replace(self, columns=self.columns.filter(rows), rows=self.rows[rows])

    def text(self, name: str) -> NDArray[Any]:
        """The cells [row] of a column, as text."""
        texts = self._column(name, pa.string()).fill_null("").to_pylist()
        return np.array(texts, dtype=np.dtypes.StringDType())

    def matrix(self, names: Sequence[str]) -> NDArray[np.float64]:
        """The columns as finite numbers [row, name]."""
        values = np.stack([self._column(name, pa.float64()).to_numpy() for name in names], axis=1)
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            raise ScenarioError(
                f"{self.where(row)}: {names[column]} is null or not finite; expected a number"
            )
        return values

    def _column(self, name: str, kind: pa.DataType) -> pa.ChunkedArray:
        try:
            return self.columns.column(self.names.index(name)).cast(kind)
        except pa.ArrowException as error:
            raise ScenarioError(f"{self.path}: cannot use the column '{name}': {error}") from None


def read_parquet(path: Path) -> ParquetTable:
    """Read a whole Parquet file, within the limit on a table's cells."""
    try:
        with open_input(path) as source, pq.ParquetFile(source) as file:
            rows, width = file.metadata.num_rows, file.metadata.num_columns
            if not 0 < rows * width <= TABLE_CELLS:
                raise ScenarioError(f"{path}: {rows:,} rows of {width}; expected 1 to {TABLE_CELLS:,} cells")
            columns = file.read()
    except pa.ArrowException as error:
        raise ScenarioError(f"{path}: not a Parquet file, or cut off: {error}") from None
    names = tuple(map(column_name, columns.column_names))
    if len(set(names)) < len(names):
        raise ScenarioError(f"{path}: two columns have the same name; keep one")
    return ParquetTable(path, names, columns, np.arange(1, rows + 1))
