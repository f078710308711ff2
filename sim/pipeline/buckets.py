"""The buckets in which a rank's parameters and gradients travel, and where its passes use them."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from sim.model.operator import Collective, Group, Pattern
from sim.model.parameters import Numel, Parameter, local_numel
from sim.model.sharding import Sharding
from sim.pipeline.actions import Action, ActionType, Hook
from sim.pipeline.pipeline import Pipeline

# At one op, memory is freed first, and a gather goes ahead of a reduction, as in FSDP.
_HOOK_ORDER = {
    kind: place
    for place, kind in enumerate(
        (
            "RESHARD",
            "OFFLOAD",
            "WAIT_OFFLOAD",
            "RELOAD",
            "UNSHARD",
            "WAIT_RELOAD",
            "WAIT_UNSHARD",
            "REDUCE_GRAD",
        )
    )
}


class Bucket(NamedTuple):
    """Neighbouring blocks of a stage, or all of a rank's, with the actions that move them."""

    first: int  # its first block: the first that a forward needs, and the last that a backward finishes
    unshard: Action
    reduce: Action  # within the ranks that share it
    reduce_everywhere: Action  # and then between HSDP's replicas


class Span(NamedTuple):
    """When one pass of an action uses a bucket."""

    first: int  # the op at which the pass begins the bucket's first block
    stop: int  # the op after it has finished that block; both are the end if it has nothing to do there
    half: int
    bucket: Bucket


class Buckets:
    """One pipeline rank's buckets: `whole`, `of_stage(stage)`, and their `spans(action type)`."""

    def __init__(self, pipeline: Pipeline, rank: int, sharding: Sharding) -> None:
        self.pipeline, self.rank, self.sharding = pipeline, rank, sharding
        self.whole = self._bucket(-1, -1, "all parameters", pipeline.parameters_on(rank))
        self.of_stage, self.spans = cache(self._of_stage), cache(self._spans)

    def _of_stage(self, stage: int) -> list[Bucket]:
        """They fill from the last block on, in the order in which gradients come."""
        blocks, room = self.pipeline.stages[stage], 0.0
        runs: list[list[int]] = []
        for index in reversed(range(len(blocks))):
            if numel := blocks[index].block.numel.total:
                if room <= 0:
                    room = self.sharding.bucket_numel[stage > 0]
                    runs.append([])
                runs[-1].insert(0, index)
                room -= numel
        return [
            self._bucket(
                stage,
                run[0],
                " to ".join(dict.fromkeys((blocks[run[0]].name, blocks[run[-1]].name))),
                [each for index in run for each in blocks[index].block.parameters],
            )
            for run in reversed(runs)
        ]

    def _spans(self, action: ActionType) -> list[Span]:
        ops = self.pipeline.ops(action, self.rank)
        return sorted(
            Span(*ops.block_spans.get((half, bucket.first), (len(ops.ops),) * 2), half, bucket)
            for half, (stage, _) in enumerate(action)
            for bucket in self.of_stage(stage)
        )

    def _bucket(self, stage: int, first: int, name: str, parameters: Iterable[Parameter]) -> Bucket:
        (degrees, replicas), gather, reduce = self.sharding[:2], self.sharding.gather, self.sharding.reduce
        numel, width = local_numel(parameters), self.pipeline.scenario.training.element_bytes
        weights = (
            local_numel(parameters, in_bytes=True) if gather and gather.quantized else _times(numel, width)
        )
        shards, gradients = self.sharding.groups, _times(numel, reduce.element_bytes)
        own = Numel(gradients.dense / degrees.dense, gradients.expert / degrees.expert)
        gathers = _collectives("parameters", "all_gather", shards, weights, degrees)
        within = _collectives("gradients", reduce.pattern, shards, gradients, degrees)
        between = _collectives(
            "gradients.replicas", "all_reduce", ("dp_replicate", "edp_replicate"), own, (replicas, replicas)
        )
        reduction = Action("REDUCE_GRAD", stage, collectives=within, subject=name, bucket=first)
        unshard = reduction._replace(kind="UNSHARD", collectives=gathers)
        return Bucket(first, unshard, reduction, reduction._replace(collectives=within + between))


def with_hooks(actions: list[Action], hooks: Mapping[int, list[Hook]]) -> list[Action]:
    """The actions, with further hooks on those at these indices."""
    program = list(actions)
    for index, new in hooks.items():
        ordered = sorted(
            [*actions[index].hooks, *new], key=lambda hook: (hook.op, _HOOK_ORDER[hook.action.kind])
        )
        program[index] = actions[index]._replace(hooks=tuple(ordered))
    return program


def _times(numel: Numel, size: float) -> Numel:
    return Numel(numel.dense * size, numel.expert * size)


def _collectives(
    name: str, pattern: Pattern, groups: tuple[Group, Group], sizes: Numel, ranks: tuple[int, int]
) -> tuple[Collective, ...]:
    """For the dense and the expert group, if it has bytes to move and several ranks."""
    return tuple(
        Collective(f"{name}{part}.{pattern}", "dp", pattern, group, size)
        for part, group, size, count in zip(("", ".experts"), groups, sizes, ranks, strict=True)
        if size and count > 1
    )
