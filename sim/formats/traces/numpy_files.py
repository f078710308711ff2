"""NumPy's .npy and .npz files. Pickled objects in them are never loaded."""

import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.formats.traces import arrays, sglang
from sim.formats.traces.recording import Recording
from sim.formats.traces.request import Request, axis_names, canonical, listing
from sim.formats.traces.token_ids import check_ids, id_type
from sim.spec.documents import open_input
from sim.spec.errors import ScenarioError

ARCHIVE_BYTES = 2**31  # unpacked
_DAMAGE = (
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    tokenize.TokenError,
)
_LABELS = ("step", "layer")
_COMPANIONS = (*_LABELS, "axes", "notes", "token_experts")  # what `writing` stores beside the counts


def read(request: Request) -> Recording:
    """The token counts or expert ids in a .npy file, or in the main array of a .npz."""
    content = _load(request.path)
    if isinstance(content, np.ndarray):
        return arrays.read(arrays.Array(str(request.path), content), request)
    name = _main_array(content, request)
    values = content[name]
    beside = {canonical(key): array for key, array in content.items() if key != name}
    axes = axis_names(_texts(beside["axes"])) if "axes" in beside else None
    if axes is None and name == sglang.KEY:
        axes = sglang.AXES[-values.ndim :]
    labels = {axis: beside[axis] for axis in _LABELS if axis in beside}
    recording = arrays.read(
        arrays.Array(f"{request.path}, '{name}'", values, axes, labels), request, ["array"]
    )
    if "notes" in beside:
        recording = replace(recording, notes=(*_texts(beside["notes"]), *recording.notes))
    if "token_experts" in beside and recording.counts.shape == values.shape:
        recording = replace(recording, token_experts=_stored_ids(beside["token_experts"], recording, request))
    return recording


def _load(path: Path) -> NDArray[Any] | dict[str, NDArray[Any]]:
    try:
        with open_input(path) as file:
            if not zipfile.is_zipfile(file):
                return np.asarray(np.lib.format.open_memmap(path, mode="r"))
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                members = archive.zip.infolist() if archive.zip else []
                if sum(member.file_size for member in members) <= ARCHIVE_BYTES:
                    return {name: np.asarray(archive[name]) for name in archive}
    except _DAMAGE as error:
        raise ScenarioError(
            f"{path}: not a NumPy file of plain numbers, or cut off ({error}); save it again with numpy.save"
        ) from None
    raise ScenarioError(
        f"{path}: unpacks to more than the limit of {ARCHIVE_BYTES // 2**30} GiB; save it as .npy"
    )


def _texts(array: NDArray[Any]) -> list[str]:
    return [str(text) for text in array.ravel()]


def _main_array(content: Mapping[str, NDArray[Any]], request: Request) -> str:
    names = [name for name in content if canonical(name) not in _COMPANIONS] or list(content)
    tables = [name for name in names if content[name].ndim > 1] or names
    choice = dict(request.selection).get("array", tables[0] if len(tables) == 1 else None)
    if choice is None or choice not in content:
        raise ScenarioError(
            f"{request.path}: holds the arrays {listing(tables) or '(none)'}; "
            "choose one with routing.trace_select: {array: NAME}"
        )
    return choice


def _stored_ids(ids: NDArray[Any], recording: Recording, request: Request) -> NDArray[Any]:
    where, shape = f"{request.path}, 'token_experts'", recording.counts.shape[:4]
    if ids.ndim != 6 or ids.shape[:4] != shape or ids.dtype.kind not in "iu" or not ids.size:
        raise ScenarioError(f"{where}: expected whole numbers of shape {shape} + (token, k), not {ids.shape}")
    if ids.shape[-1] != request.top_k:
        raise request.wrong_top_k(where, ids.shape[-1])
    check_ids(ids, request, where)
    return ids.astype(id_type(request.experts), copy=False)
