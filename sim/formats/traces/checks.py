"""From a recording to a trace: what must hold whatever the format."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.formats.traces.recording import MTP_NOTE, Recording
from sim.formats.traces.request import Request, listing
from sim.spec.errors import ScenarioError
from sim.spec.trace import Trace

_LARGEST_COUNT = 1e30
_ROUNDING = 1e-4  # of shares written with a few digits


def checked(recording: Recording, request: Request) -> Trace:
    """The recording as a trace of the model's MoE layers, without empty steps, or an error at its line."""
    if not recording.counts.size:
        raise ScenarioError(f"{request.path}: the trace is empty")
    return _Checker(recording, request).trace()


class _Checker:
    def __init__(self, recording: Recording, request: Request) -> None:
        self.recording, self.request = recording, request
        self.notes = list(recording.notes)
        self.filled = np.asarray(recording.counts.any(axis=(3, 4)))  # [step, micro-batch, layer]
        self.used_layers: list[int] = np.flatnonzero(self.filled.any(axis=(0, 1))).tolist()
        self.layers = self._layer_numbers() if recording.layers is None else recording.layers

    def trace(self) -> Trace:
        self._check_values()
        layers = self._moe_layers()
        steps, batches = self._steps_and_batches(layers)
        self._check_hottest(layers)

        def kept(array: NDArray[Any]) -> NDArray[Any]:
            whole = (len(steps), batches.shape[1], len(layers)) == array.shape[:3]
            if whole and self.filled.all():  # a copy would double the memory
                return array
            return array[steps[:, None, None], batches[:, :, None], layers]

        ids = self.recording.token_experts
        return Trace(
            counts=kept(self.recording.counts),
            steps=tuple(int(self.recording.steps[step]) for step in steps),
            layers=tuple(int(self.layers[layer]) for layer in layers),
            token_experts=None if ids is None else kept(ids),
            notes=tuple(dict.fromkeys(self.notes)),
        )

    def _layer_numbers(self) -> Sequence[int]:
        """Unnumbered layers are the model's from 0, or its MoE layers if there are as many."""
        depth, moe_layers = self.filled.shape[2], self.request.moe_layers
        from_zero = set(self.used_layers) <= set(moe_layers)
        return moe_layers if depth == len(moe_layers) and not from_zero else range(depth)

    def _fault(self, index: Sequence[int], message: str) -> ScenarioError:
        steps, batches = self.filled.shape[:2]
        place = f"step {self.recording.steps[index[0]]}, " if steps > 1 else ""
        place += f"micro-batch {index[1]}, " if batches > 1 else ""
        return ScenarioError(
            f"{self.recording.where(index)}: {place}layer {self.layers[index[2]]}: {message}"
        )

    def _check_values(self) -> None:
        counts = self.recording.counts
        if not 0 <= counts.min() <= counts.max() <= _LARGEST_COUNT:
            first = np.argmin((counts >= 0) & (counts <= _LARGEST_COUNT))
            index = [int(place) for place in np.unravel_index(first, counts.shape)]
            found = f"expert {index[4]} has {counts.flat[first]:g} tokens"
            raise self._fault(index, f"{found}; a count must be finite and not negative")

    def _moe_layers(self) -> NDArray[np.intp]:
        request, kept = self.request, []
        moe_layers = set(request.moe_layers)
        for position in self.used_layers:
            layer = self.layers[position]
            if layer in moe_layers:
                kept.append(position)
            elif request.layers <= layer < request.layers + request.mtp_layers:
                self.notes.append(MTP_NOTE)
            else:
                first = np.argwhere(self.filled[:, :, position])[0].tolist()
                raise self._fault([*first, position], self._not_moe(layer))
        if not kept:
            raise ScenarioError(f"{request.path}: no MoE layer of the trace has any tokens")
        return np.array(kept)

    def _not_moe(self, layer: int) -> str:
        layers, moe_layers = self.request.layers, self.request.moe_layers
        if layer >= layers:
            return f"the model has only {layers} layers, 0 to {layers - 1}; count from 0, and check the model"
        return (
            f"it has tokens, but is dense in the model, whose MoE layers are {listing(moe_layers, 3)}; "
            "number the layers as the model does, from 0 and with the dense ones"
        )

    def _steps_and_batches(self, layers: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The steps that have tokens, and for each the micro-batches to replay."""
        filled = self.filled[:, :, layers]
        recorded = np.asarray(filled.any(axis=2))
        if (lacking := recorded[:, :, None] & ~filled).any():
            step, batch, layer = np.argwhere(lacking)[0]
            message = "no tokens, though it has some elsewhere; is the file cut off? Remove the partial step"
            raise self._fault([step, batch, layers[layer]], message)
        steps = np.flatnonzero(recorded.any(axis=1))
        if empty := len(recorded) - len(steps):
            self.notes.append(
                f"{empty} of the trace's {len(recorded)} steps have no tokens and are left out."
            )
        sizes = recorded[steps].sum(axis=1, keepdims=True)
        if sizes.min() < sizes.max():
            self.notes.append(
                f"The trace's steps have {sizes.min()} to {sizes.max()} micro-batches; shorter ones repeat."
            )
        recorded_first = np.argsort(~recorded[steps], axis=1, kind="stable")
        return steps, np.take_along_axis(recorded_first, np.arange(sizes.max()) % sizes, axis=1)

    def _check_hottest(self, layers: NDArray[np.intp]) -> None:
        """A token picks an expert at most once, so no expert gets more than 1 / top_k of the picks."""
        counts, top_k, experts = self.recording.counts, self.request.top_k, self.request.experts
        named = int(np.flatnonzero(counts.any(axis=(0, 1, 2, 3)))[-1]) + 1
        unused = f"Only the first {named} of the model's {experts} experts have tokens in the trace."
        few = named <= experts * 3 / 4
        for layer in layers.tolist():
            loads = counts[:, :, layer].sum(axis=2, dtype=np.float64)
            totals = loads.sum(axis=2, keepdims=True)
            if (too_hot := loads * top_k > totals * (1 + _ROUNDING)).any():
                step, batch, expert = np.argwhere(too_hot)[0]
                sender = int(counts[step, batch, layer, :, expert].argmax())
                load, total = loads[step, batch, expert], totals[step, batch, 0]
                raise self._fault(
                    [step, batch, layer, sender, expert],
                    f"expert {expert} has {load:.10g} of {total:.10g} tokens ({load / total:.1%}), but with "
                    f"top_k = {top_k} none can have more than 1/{top_k}; check the count and model.moe.top_k"
                    + (f". {unused}" if few else ""),
                )
        if few:
            self.notes.append(unused)
