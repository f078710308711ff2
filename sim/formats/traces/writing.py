"""Writing a trace in a form that `reading` takes back."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.formats.output import open_output
from sim.formats.tables import TABLE_BYTES, TABLE_CELLS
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
    suffix = Path(path).suffix.lower()
    if suffix not in (".npz", ".csv", ".parquet"):
        raise ScenarioError(
            f"{path}: a trace is written as .npz, .csv or .parquet; end the name in one of them"
        )
    return suffix == ".npz"


def write_archive(path: str | Path, arrays: Mapping[str, Any]) -> None:
    with open_output(path) as file:
        np.savez_compressed(file, **{name: array for name, array in arrays.items() if array is not None})


def write_table(path: str | Path, counts: NDArray[Any], steps: Sequence[int], layers: Sequence[int]) -> None:
    """In long form, with zeros, so that an idle sender keeps its place."""
    import pandas as pd

    too_large = ScenarioError(f"{path}: {counts.size:,} counts are too many to read back; write .npz instead")
    _, batches, _, sources, experts = counts.shape
    axes = dict(zip(COUNT_AXES, [steps, range(batches), layers, range(sources), range(experts)], strict=True))
    axes = {name: axis for name, axis in axes.items() if name in ("layer", "expert") or list(axis) != [0]}
    if counts.size * (len(axes) + 1) > TABLE_CELLS:
        raise too_large
    whole = counts.max() < 2**53 and (counts == np.floor(counts)).all()
    rows = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(index=False)
    rows["tokens"] = counts.ravel().astype(np.int64) if whole else counts.ravel()
    with open_output(path) as file:
        if Path(path).suffix.lower() == ".parquet":
            rows.to_parquet(file, index=False)
        else:
            rows.to_csv(file, index=False)
            if file.seekable() and file.tell() > TABLE_BYTES:
                raise too_large
