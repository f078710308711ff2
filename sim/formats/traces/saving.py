"""Saving a trace from the arrays or tensors of a running model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.formats.traces import arrays, writing
from sim.formats.traces.recording import COUNT_AXES, ID_AXES, zero_counts
from sim.formats.traces.request import axis_names
from sim.spec import limits
from sim.spec.errors import ScenarioError

_COUNT_AXES_BY_NDIM = {2: ("layer", "expert"), 3: ("step", "layer", "expert"), 5: COUNT_AXES}


def save_trace(
    path: str | Path,
    *,
    counts: Any = None,
    expert_ids: Any = None,
    router_logits: Any = None,
    top_k: int | None = None,
    axes: Sequence[str] | None = None,
    layers: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
) -> None:
    """Write one of three things as .npz, .csv or .parquet; only .npz keeps per-token ids.

    counts: [layer, expert], [step, layer, expert] or [step, micro_batch, layer, source, expert].
    expert_ids: [token, layer, k] as vLLM returns them; a list of those, one a request; or a list of
        [token, k], one a layer. A token whose ids are all -1 is padding.
    router_logits: [token, expert] for each MoE layer, as Hugging Face returns them; needs `top_k`.

    `axes` names the axes of any other arrangement. `layers` and `steps` give their numbers.
    """
    archive = writing.is_archive(path)
    if sum(given is not None for given in (counts, expert_ids, router_logits)) != 1:
        raise ScenarioError(f"{path}: give exactly one of counts, expert_ids and router_logits")
    if counts is not None:
        values = _array(counts, path)
        usual = _COUNT_AXES_BY_NDIM.get(values.ndim, ())
    elif expert_ids is not None:
        values, usual = _ids(expert_ids, path, named=axes is not None)
    else:
        values, usual = _top_experts(router_logits, top_k, path), ("layer", "tokens", "k")
    names = axis_names(axes or usual)
    if router_logits is not None:
        names = tuple("k" if name == "expert" else name for name in names)
    order = COUNT_AXES if counts is not None else ID_AXES
    if not names or arrays.check_axes(path, values.shape, names) != order or not set(names) <= set(order):
        raise ScenarioError(
            f"{path}: name the axes of the shape {values.shape} with axes=, from {', '.join(order)}"
        )
    values = arrays.arranged(values, names, order)
    if top_k is not None and router_logits is None and (counts is not None or top_k != values.shape[-1]):
        raise ScenarioError(f"{path}: top_k = {top_k} describes neither logits nor these ids; leave it out")
    layers = _numbers(layers, values.shape[2], "layers", path)
    steps = _numbers(steps, len(values), "steps", path)
    if counts is not None:
        _check_counts(values, path)
    else:
        _check_ids(values, path)
    if archive:
        content = {"counts": values} if counts is not None else {"expert_ids": values.astype(np.int16)}
        writing.write_archive(path, {**content, "axes": order, "layer": layers, "step": steps})
    else:
        table = values if counts is not None else _count(values, path)
        writing.write_table(path, table, steps or range(len(table)), layers or range(table.shape[2]))


def _array(tensor: Any, path: str | Path) -> NDArray[Any]:
    """Tensors are known by their methods, so that torch need not be installed."""
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu()
        tensor = (tensor.float() if "float" in str(tensor.dtype) else tensor).numpy()  # numpy has no bf16
    try:
        if isinstance(tensor, list | tuple) and tensor and not np.isscalar(tensor[0]):
            tensor = np.stack([_array(part, path) for part in tensor])
        values = np.asarray(tensor)
        if values.dtype.kind not in "iuf":
            values = values.astype(np.float32)
    except (TypeError, ValueError):
        raise ScenarioError(f"{path}: expected arrays of numbers, all of one shape") from None
    if not values.size or not values.ndim:
        raise ScenarioError(f"{path}: nothing to save; the array is empty")
    return values


def _ids(given: Any, path: str | Path, *, named: bool) -> tuple[NDArray[Any], tuple[str, ...]]:
    if not named and isinstance(given, list | tuple) and given and hasattr(given[0], "shape"):
        if len(given[0].shape) == 2:
            return _array(given, path), ("layer", "tokens", "k")
        requests = [_array(request, path) for request in given]
        if len({request.shape[1:] for request in requests}) > 1:
            raise ScenarioError(
                f"{path}: each request's ids must be [token, layer, k], with equal layers and k"
            )
        given = np.concatenate(requests)
    return _array(given, path), ("tokens", "layer", "k")


def _top_experts(logits: Any, top_k: int | None, path: str | Path) -> NDArray[Any]:
    """A softmax keeps the order, so the largest logits are the router's choice."""
    if isinstance(logits, list | tuple):  # some models give None for a dense layer
        return _array([_top_experts(part, top_k, path) for part in logits if part is not None], path)
    scores = _array(logits, path).astype(np.float32)
    if top_k is None or not 1 <= top_k <= scores.shape[-1]:
        raise ScenarioError(f"{path}: router_logits needs top_k, from 1 to {scores.shape[-1]}")
    if np.isnan(scores).any():
        raise ScenarioError(f"{path}: router_logits holds NaN")
    return np.argsort(-scores, axis=-1, kind="stable")[..., :top_k].astype(np.int32)


def _check_counts(counts: NDArray[Any], path: str | Path) -> None:
    if not (np.isfinite(counts).all() and counts.min() >= 0):
        raise ScenarioError(f"{path}: a count must be finite and not negative")


def _check_ids(ids: NDArray[Any], path: str | Path) -> None:
    routed = arrays.routed_tokens(ids, path)
    if not routed.any() or ids.min(where=routed[..., None], initial=0) < 0 or ids.max() >= limits.EXPERTS:
        raise ScenarioError(
            f"{path}: expert ids run from 0 to {limits.EXPERTS - 1}, or are all -1 for padding"
        )


def _numbers(given: Sequence[int] | None, size: int, name: str, path: str | Path) -> list[int] | None:
    if given is None:
        return None
    numbers = [int(number) for number in given]
    if len(numbers) != size or numbers != sorted(set(numbers)) or numbers[0] < 0:
        raise ScenarioError(
            f"{path}: {name} must be {size} rising numbers from 0 up, one for each in the array"
        )
    return numbers


def _count(ids: NDArray[Any], path: str | Path) -> NDArray[np.float32]:
    counts = zero_counts(path, [*ids.shape[:4], int(ids.max()) + 1])
    for index in np.ndindex(ids.shape[:4]):
        picks = ids[index].ravel().astype(np.intp)
        if ids.shape[-1] == 1 or picks.max() > 0:  # servers leave a dense layer's ids at 0
            counts[index] = np.bincount(picks[picks >= 0], minlength=counts.shape[-1])
    return counts
