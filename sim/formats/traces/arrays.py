"""A trace as one array of counts or of per-token ids, with its axes in any order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.formats.traces.recording import COUNT_AXES, ID_AXES, RECORD_AXES, Recording, check_size, zero_counts
from sim.formats.traces.request import Request, listing
from sim.formats.traces.token_ids import Tally
from sim.spec.errors import ScenarioError


@dataclass(frozen=True, eq=False)
class Array:
    """An array of token counts or expert ids from a file, with what the file says of its axes."""

    where: str
    values: NDArray[Any]
    axes: tuple[str, ...] | None = None  # where the format names them
    labels: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # the file's numbers along an axis


def read(array: Array, request: Request, other_keys: Sequence[str] = ()) -> Recording:
    """The recording in an array. `other_keys` are those of trace_select that the caller has used."""
    if array.values.dtype.kind not in "iuf" or not array.values.size:
        found = f"{array.values.dtype} of shape {array.values.shape}"
        raise ScenarioError(f"{array.where}: expected counts or expert ids, but found {found}")
    axes = request.axes or array.axes or _evident_axes(array, request)
    order = check_axes(array.where, array.values.shape, axes)
    labels = {axis: _labels(array, axis, size) for axis, size in zip(axes, array.values.shape, strict=True)}
    selectable = [axis for axis in axes if axis in RECORD_AXES or axis not in order]
    selection = request.select([*other_keys, *selectable])
    picks = dict.fromkeys(axes, slice(None))
    for axis in axes:
        if axis in selection or axis not in order:
            picks[axis] = _pick(array.where, axis, labels[axis], selection.get(axis))
            labels[axis] = labels[axis][picks[axis]]
    values = arranged(array.values[tuple(picks.values())], axes, order)
    numbered = "layer" in array.labels or "layer" in selection
    steps = labels.get("step", [0])
    layers = labels.get("layer") if numbered else None
    recording = Recording(np.empty(0, np.float32), steps, layers, lambda _: array.where)
    if len(axes) > 2 and not (request.axes or array.axes):
        recording = replace(recording, notes=(f"The trace's axes are taken to be {', '.join(axes)}.",))
    if order == ID_AXES:
        return _with_ids(recording, values, request, array.where)
    return _with_counts(recording, values, request, array.where)


def check_axes(where: object, shape: Sequence[int], axes: Sequence[str]) -> tuple[str, ...]:
    """The full order of axes for what these describe: counts or ids."""
    if len(set(axes)) != len(axes) or len(axes) != len(shape):
        raise ScenarioError(
            f"{where}: the shape {tuple(shape)} needs {len(shape)} different axes, not {listing(axes)}"
        )
    last = set(axes) & {"expert", "tokens", "k"}
    if last not in ({"expert"}, {"tokens", "k"}):
        raise ScenarioError(
            f"{where}: the axes must include expert (for counts) or else token and k (for expert ids), "
            f"not {listing(axes)}"
        )
    return COUNT_AXES if "expert" in last else ID_AXES


def arranged(values: NDArray[Any], axes: Sequence[str], order: Sequence[str]) -> NDArray[Any]:
    """A view along `order`. Axes that only one of the two has are of length 1."""
    added = [axis for axis in order if axis not in axes]
    names = [*axes, *added]
    values = np.expand_dims(values, tuple(range(len(axes), len(names))))
    others = [axis for axis in axes if axis not in order]
    values = values.transpose([names.index(axis) for axis in [*others, *order]])
    return values.squeeze(axis=tuple(range(len(others))))


def _evident_axes(array: Array, request: Request) -> tuple[str, ...]:
    shape = array.values.shape
    if len(shape) in (1, 2):
        return ("layer", "expert")[-len(shape) :]
    depths = (request.layers, len(request.moe_layers), request.layers + request.mtp_layers)
    if len(shape) == 3 and (shape[0] in depths) != (shape[1] in depths):
        if shape[2] == request.experts and shape[1] in depths:
            return ("step", "layer", "expert")
        if shape[2] == request.top_k != request.experts:
            return ("tokens", "layer", "k") if shape[1] in depths else ("layer", "tokens", "k")
    raise ScenarioError(
        f"{array.where}: the shape {shape} does not say which axis is which (the model has {request.layers} "
        f"layers, {request.experts} experts and top_k = {request.top_k}). List them in order in "
        "routing.trace_axes, from step, micro_batch, layer, source, and expert (counts) or token and k (ids)"
    )


def _labels(array: Array, axis: str, size: int) -> Sequence[int]:
    if (labels := array.labels.get(axis)) is None:
        return range(size)
    if (
        labels.shape != (size,)
        or labels.dtype.kind not in "iu"
        or (labels[1:] <= labels[:-1]).any()
        or labels[0] < 0
    ):
        raise ScenarioError(
            f"{array.where}: the axis {axis} has length {size}, so its numbers must be {size} rising whole "
            f"numbers from 0 up, not {listing(labels.ravel())}; check them and the order of the axes"
        )
    return list(labels.tolist())


def _pick(where: str, axis: str, labels: Sequence[int], choice: str | None) -> slice:
    if choice is None and len(labels) == 1:
        return slice(1)
    if choice is None or not choice.isdecimal() or len(choice) > 20 or int(choice) not in labels:
        raise ScenarioError(
            f"{where}: the axis '{axis}' has the values {listing(labels)}; "
            f"choose one with routing.trace_select: {{{axis}: {labels[0]}}}"
        )
    position = labels.index(int(choice))
    return slice(position, position + 1)


def _with_counts(recording: Recording, values: NDArray[Any], request: Request, where: str) -> Recording:
    if values.shape[-1] != request.experts:
        raise request.wrong_experts(where, f"the expert axis has length {values.shape[-1]}")
    counts = zero_counts(where, values.shape)
    with np.errstate(over="ignore"):  # the checks name a count that is too large
        counts[...] = values
    return replace(recording, counts=counts)


def _with_ids(recording: Recording, ids: NDArray[Any], request: Request, where: str) -> Recording:
    if ids.shape[-1] != request.top_k:
        raise request.wrong_top_k(where, ids.shape[-1])
    check_size(where, [*ids.shape[:4], request.experts])  # before the walk over the records
    routed = routed_tokens(ids, where)
    if (layers := recording.layers) is not None or ids.shape[2] != len(request.moe_layers):
        dense = [layer not in request.moe_layers for layer in layers or range(ids.shape[2])]
        for position in np.flatnonzero(dense):  # servers leave a dense layer's ids at 0
            if ids[:, :, position].max() <= 0:
                routed[:, :, position] = False
    lengths = routed.sum(axis=-1)
    recorded = lengths.any(axis=3)
    tally = Tally(request, ids.shape[:4], lengths[recorded])
    for index in map(tuple, np.argwhere(lengths).tolist()):
        tally.add(index, ids[index][routed[index]], where)
    notes = recording.notes + tally.notes
    return replace(recording, counts=tally.counts, token_experts=tally.token_experts, notes=notes)


def routed_tokens(ids: NDArray[Any], where: object) -> NDArray[np.bool_]:
    """False for padding, whose ids are all -1."""
    if ids.dtype.kind == "f" and (ids != np.floor(ids)).any():
        raise ScenarioError(f"{where}: expert ids must be whole numbers; are these logits or weights?")
    routed: NDArray[np.bool_] = ids[..., 0] != -1  # far quicker than a look at every id
    routed[~routed] = (ids[~routed] != -1).any(axis=-1)
    return routed
