"""The passes that add OFFLOAD, RELOAD, their waits, and HOST_OPTIMIZER."""

from collections import defaultdict

from sim.model.parameters import local_numel
from sim.model.sharding import Sharding
from sim.pipeline.actions import Action, Hook
from sim.pipeline.buckets import with_hooks
from sim.pipeline.pipeline import Pipeline


def add_activation_offload(actions: list[Action], pipeline: Pipeline, rank: int) -> list[Action]:
    """A layer's tensors leave during the next layer's pass, and return during the pass before their own.

    Those of a layer whose backward pass is the very next stay on the device.
    """
    if not pipeline.scenario.training.offload.activations:
        return actions
    uses = [use for index, action in enumerate(actions) for use in _uses(index, action, pipeline, rank)]
    hooks: defaultdict[int, list[Hook]] = defaultdict(list)
    leaving: Action | None = None
    for number, (index, first, stop, copy) in enumerate(uses):
        if leaving:  # the device has room for two layers' tensors
            _, op = max((index, stop), uses[number - 1][:3:2])  # an overlapped half may end first
            hooks[index].append(Hook(op, leaving._replace(kind="WAIT_OFFLOAD", bytes=0.0)))
        leaving = None
        if copy.kind == "OFFLOAD":
            if uses[number + 1][3] != copy._replace(kind="RELOAD"):
                hooks[index].append(Hook(stop, leaving := copy))
        elif uses[number - 1][3] != copy._replace(kind="OFFLOAD"):
            earlier, op, _, _ = uses[number - 1]
            hooks[earlier].append(Hook(op, copy))
            hooks[index].append(Hook(first, copy._replace(kind="WAIT_RELOAD", bytes=0.0)))
    return with_hooks(actions, hooks)


def add_optimizer_offload(
    actions: list[Action], pipeline: Pipeline, rank: int, sharding: Sharding
) -> list[Action]:
    """Send the host its share of the gradients, wait for its update, and bring back the weights."""
    training = pipeline.scenario.training
    if not training.offload.optimizer:
        return actions
    numel = training.offload.optimizer * sharding.kept(
        local_numel(pipeline.parameters_on(rank)), sharding.optimizer
    )
    gradients, weights = numel * training.gradient_bytes, numel * training.element_bytes
    return [
        *actions,
        Action("OFFLOAD", blocking=True, subject="gradients", bytes=gradients),
        Action(
            "HOST_OPTIMIZER", blocking=True, bytes=gradients + 2 * numel * training.optimizer_bytes + weights
        ),
        Action("RELOAD", blocking=True, subject="parameters", bytes=weights),
    ]


def _uses(index: int, action: Action, pipeline: Pipeline, rank: int) -> list[tuple[int, int, int, Action]]:
    """For each offloaded layer that it runs: the action's index, its first op, the op after, and its copy."""
    found = []
    for half, each in enumerate(action.passes):
        spans = pipeline.ops(action.type, rank).block_spans
        for number, (block, name, _) in enumerate(pipeline.stages[each.stage]):
            if block.offloaded and each.kind != "W":
                copy = Action(
                    "OFFLOAD" if each.kind == "F" else "RELOAD",
                    each.stage,
                    each.micro_batch,
                    subject=name,
                    bucket=number,
                    bytes=block.offloaded,
                )
                found.append((index, *spans[half, number], copy))
    return sorted(found, key=lambda use: use[1:3])
