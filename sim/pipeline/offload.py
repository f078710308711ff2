"""The passes that add OFFLOAD, RELOAD, their waits, and HOST_OPTIMIZER."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from sim.model.parameters import local_numel
from sim.model.sharding import Sharding
from sim.pipeline.actions import Action, Hook
from sim.pipeline.buckets import with_hooks
from sim.pipeline.pipeline import Pipeline


class _LayerPass(NamedTuple):
    """One layer's forward or backward pass within a rank's actions."""

    action: int
    first: int  # op
    stop: int  # the op after its last
    copy: Action  # OFFLOAD or RELOAD, of no bytes if the layer keeps its tensors


def add_activation_offload(actions: list[Action], pipeline: Pipeline, rank: int) -> list[Action]:
    """A layer's tensors leave during the next layer's pass, and return during the pass before their own.

    Those of a layer whose backward pass is the very next stay on the device.
    """
    if not pipeline.scenario.training.offload.activations:
        return actions
    hooks: defaultdict[int, list[Hook]] = defaultdict(list)
    for earlier, later in pairwise(_layer_passes(actions, pipeline, rank)):
        leaving, returning = earlier.copy, later.copy
        if leaving._replace(kind="RELOAD") == returning and leaving.kind == "OFFLOAD":
            continue
        if leaving.kind == "OFFLOAD" and leaving.bytes:
            hooks[earlier.action].append(Hook(earlier.stop, leaving))
            # The device has room for two layers' tensors. An overlapped half may end before the other.
            _, op = max((each.action, each.stop) for each in (earlier, later))
            hooks[later.action].append(Hook(op, leaving._replace(kind="WAIT_OFFLOAD", bytes=0.0)))
        if returning.kind == "RELOAD" and returning.bytes:
            hooks[earlier.action].append(Hook(earlier.first, returning))
            hooks[later.action].append(Hook(later.first, returning._replace(kind="WAIT_RELOAD", bytes=0.0)))
    return with_hooks(actions, hooks)


def add_optimizer_offload(
    actions: list[Action], pipeline: Pipeline, rank: int, sharding: Sharding
) -> list[Action]:
    """Send the host its share of the gradients, wait for its update, and bring back the weights."""
    training = pipeline.scenario.training
    if not training.offload.optimizer:
        return actions
    owned = sharding.kept(local_numel(pipeline.parameters_on(rank)), sharding.optimizer)
    numel = training.offload.optimizer * owned
    gradients, weights = numel * training.gradient_bytes, numel * training.element_bytes
    updated = gradients + 2 * numel * training.optimizer_bytes + weights
    return [
        *actions,
        Action("OFFLOAD", blocking=True, subject="gradients", bytes=gradients),
        Action("HOST_OPTIMIZER", blocking=True, bytes=updated),
        Action("RELOAD", blocking=True, subject="parameters", bytes=weights),
    ]


def _layer_passes(actions: list[Action], pipeline: Pipeline, rank: int) -> list[_LayerPass]:
    """In the order in which they begin."""
    found: list[_LayerPass] = []
    for index, action in enumerate(actions):
        for half, (kind, stage, batch, *_) in enumerate(action.passes):
            spans, copy = (
                pipeline.ops(action.type, rank).block_spans,
                Action("OFFLOAD" if kind == "F" else "RELOAD", stage, batch),
            )
            found += (
                _LayerPass(
                    index,
                    *spans[half, number],
                    copy._replace(subject=name, bucket=number, bytes=block.offloaded),
                )
                for number, (block, name, layer) in enumerate(pipeline.stages[stage])
                if layer >= 0 and kind != "W"
            )
    return sorted(found, key=lambda each: each[:3])
