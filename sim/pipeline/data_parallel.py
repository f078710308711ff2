"""The passes that add data parallelism: REDUCE_GRAD, UNSHARD, RESHARD and their waits."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from operator import itemgetter
from typing import NamedTuple

from sim.model.operator import Collective, Group
from sim.model.parameters import Numel, local_numel
from sim.model.sharding import Sharding, Sync
from sim.model.stages import Stage
from sim.pipeline.actions import Action, ActionType, Hook, Kind
from sim.pipeline.pipeline import Pipeline


class _Bucket(NamedTuple):
    """Neighbouring blocks of a stage, whose parameters travel together."""

    first: int  # its first block: the first that a forward needs, and the last that a backward finishes
    numel: Numel
    name: str


class _Use(NamedTuple):
    """A bucket's collective for one pass."""

    at: int  # the index of the action in the program
    first: int  # the op at which the pass begins the bucket's first block
    stop: int  # the op after it has finished that block
    action: Action


def add_reduce_grad(actions: list[Action], pipeline: Pipeline, rank: int, sharding: Sharding) -> list[Action]:
    """Reduce each bucket as a backward pass finishes it or, with nothing to overlap, all at the end."""
    sync = sharding.reduce
    if not (whole := _whole_rank("REDUCE_GRAD", sync, pipeline, rank, sharding)):
        return actions
    if not (sync.every_pass or sync.overlapped):
        return [*actions, whole]
    hooks = defaultdict(list)
    for index, _, stop, reduce in _uses("REDUCE_GRAD", sync, actions, pipeline, rank, sharding):
        if reduce.collectives:
            hooks[index].append(Hook(stop, reduce))
    return _with_hooks(actions, hooks) + [Action("WAIT_REDUCE_GRAD")] * sync.overlapped


def add_unshard(actions: list[Action], pipeline: Pipeline, rank: int, sharding: Sharding) -> list[Action]:
    """Gather each bucket ahead of the pass that needs it or, with nothing to overlap, all at the end.

    Weights that stay whole are gathered once a step, which brings in the optimizer's last update.
    """
    sync = sharding.gather
    if not (sync and (whole := _whole_rank("UNSHARD", sync, pipeline, rank, sharding))):
        return actions
    if not (sync.every_pass or sync.overlapped):
        return [*actions, whole]
    uses = list(_uses("UNSHARD", sync, actions, pipeline, rank, sharding))
    ahead, issued = sync.layers_held if sync.every_pass else len(uses), 0
    follow = cache(lambda kind, stage, subject: Action(kind, stage, subject=subject))
    hooks: defaultdict[int, list[Hook]] = defaultdict(list)
    for number, (index, first, stop, gather) in enumerate(uses):
        due, issued = uses[issued : number + ahead], number + ahead
        hooks[index] += [Hook(first, each.action) for each in due if each.action.collectives]
        if gather.collectives and sync.overlapped:
            hooks[index].append(Hook(first, follow("WAIT_UNSHARD", gather.stage, gather.subject)))
        if gather.collectives and sharding.weights:
            hooks[index].append(Hook(stop, follow("RESHARD", gather.stage, gather.subject)))
    return _with_hooks(actions, hooks)


def _with_hooks(actions: list[Action], hooks: dict[int, list[Hook]]) -> list[Action]:
    """At one op the new hooks go first, so that a gather is ahead of a reduction, as in FSDP."""
    program = list(actions)
    for index, new in hooks.items():
        ordered = sorted([*new, *actions[index].hooks], key=itemgetter(0))
        program[index] = actions[index]._replace(hooks=tuple(ordered))
    return program


def _uses(
    kind: Kind, sync: Sync, actions: list[Action], pipeline: Pipeline, rank: int, sharding: Sharding
) -> Iterator[_Use]:
    """In the order in which the passes begin the buckets, for a gather, or finish them, for a reduction."""
    gathers = kind == "UNSHARD"
    passes = [
        (index, half, each.stage)
        for index, action in enumerate(actions)
        for half, each in enumerate(action.passes)
        if each.kind in ("FBI" if gathers else "BW")
    ]
    if not sync.every_pass:  # only each stage's first forward, or its last gradient
        passes = sorted({each[2]: each for each in passes[:: -1 if gathers else 1]}.values())
    halves = defaultdict(list)
    for index, half, _ in passes:
        halves[index].append(half)

    @cache
    def of_stage(stage: int) -> list[tuple[int, Action]]:
        buckets = _buckets(pipeline.stages[stage], sharding)
        return [(first, _action(kind, sync, numel, sharding, stage, name)) for first, numel, name in buckets]

    @cache
    def of_type(action: ActionType, *chosen: int) -> list[tuple[int, int, Action]]:
        ops = pipeline.ops(action, rank)
        end = len(ops.ops)  # a block with nothing to do in this pass counts as done at its end
        spans = [
            (*ops.block_spans.get((half, block), (end, end)), collective)
            for half in chosen
            for block, collective in of_stage(action[half][0])
        ]
        return sorted((each for each in spans if each[0] < end), key=itemgetter(0)) if gathers else spans

    return (_Use(index, *span) for index in halves for span in of_type(actions[index].type, *halves[index]))


def _buckets(stage: Stage, sharding: Sharding) -> list[_Bucket]:
    buckets: list[_Bucket] = []
    for index, (block, name, _) in enumerate(stage):
        if buckets and (earlier := buckets[-1].numel).total < sharding.bucket_numel:
            joined = Numel(earlier.dense + block.numel.dense, earlier.expert + block.numel.expert)
            first = buckets[-1].first
            buckets[-1] = _Bucket(first, joined, f"{stage[first].name} to {name}")
        elif block.numel.total:
            buckets.append(_Bucket(index, block.numel, name))
    return buckets


def _whole_rank(kind: Kind, sync: Sync, pipeline: Pipeline, rank: int, sharding: Sharding) -> Action | None:
    action = _action(kind, sync, local_numel(pipeline.parameters_on(rank)), sharding, -1, "all parameters")
    return action if action.collectives else None


def _action(kind: Kind, sync: Sync, numel: Numel, sharding: Sharding, stage: int, subject: str) -> Action:
    """With a collective for each data-parallel group that has these parameters and several ranks."""
    groups: dict[Group, str] = {"dp": sync.name, "edp": f"{sync.name}.experts"}
    collectives = tuple(
        Collective(f"{groups[group]}.{sync.pattern}", "dp", sync.pattern, group, count * sync.element_bytes)
        for group, count, degree in zip(groups, numel, sharding.degrees, strict=True)
        if count and degree > 1
    )
    return Action(kind, stage, blocking=not sync.overlapped, collectives=collectives, subject=subject)
