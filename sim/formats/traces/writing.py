"""Writing a trace in a form that `reading` takes back."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.typing import NDArray

from sim.formats.cells import TABLE_CELLS
from sim.formats.output import open_output
from sim.formats.tables import TABLE_BYTES
from sim.formats.traces.recording import COUNT_AXES
from sim.spec.errors import ScenarioError
from sim.spec.trace import Trace


def write_trace(path: str | Path, trace: Trace) -> None:
    """As .npz, .csv or .parquet. All keep every axis of the counts; only .npz keeps token ids and notes."""
    if not is_archive(path):
        write_table(path, trace.counts, trace.steps, trace.layers)
        return
    beside = {"step": trace.steps, "layer": trace.layers, "token_experts": trace.token_experts}
    write_archive(path, {"counts": trace.counts, "axes": COUNT_AXES, "notes": trace.notes or None} | beside)


def is_archive(path: str | Path) -> bool:
    """True for .npz and False for .csv or .parquet; any other suffix is an error."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".npz", ".csv", ".parquet"):
        raise ScenarioError(
            f"{path}: a trace is written as .npz, .csv or .parquet; end the name in one of them"
        )
    return suffix == ".npz"


def write_archive(path: str | Path, arrays: Mapping[str, Any]) -> None:
    """Write the arrays that are not None as .npz. numpy.savez_compressed's fixed level is much slower."""
    with open_output(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            if array is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)


def write_table(path: str | Path, counts: NDArray[Any], steps: Sequence[int], layers: Sequence[int]) -> None:
    """Write counts [step, micro-batch, layer, source rank, expert] as a long CSV or Parquet table.

    Zeros are written too, so that an idle sender keeps its place.
    """
    import pyarrow as pa
    from pyarrow import csv, parquet

    too_large = ScenarioError(f"{path}: {counts.size:,} counts are too many to read back; write .npz instead")
    _, batches, _, sources, experts = counts.shape
    axes = dict(zip(COUNT_AXES, [steps, range(batches), layers, range(sources), range(experts)], strict=True))
    axes = {name: axis for name, axis in axes.items() if name in ("layer", "expert") or list(axis) != [0]}
    if counts.size * (len(axes) + 1) > TABLE_CELLS:
        raise too_large
    whole = counts.max() < 2**53 and (counts == np.floor(counts)).all()
    labels = np.meshgrid(*map(np.array, axes.values()), indexing="ij", copy=False)
    columns = [*labels, counts.astype(np.int64) if whole else counts]
    rows = pa.table([column.ravel() for column in columns], names=[*axes, "tokens"])
    with open_output(path) as file:
        if Path(path).suffix.lower() == ".parquet":
            parquet.write_table(rows, file)
            return
        file.write(f"{','.join(rows.column_names)}\n".encode())  # Arrow would quote the names
        csv.write_csv(rows, file, csv.WriteOptions(include_header=False))
        if file.seekable() and file.tell() > TABLE_BYTES:
            raise too_large
