"""The pass that adds UNSHARD, WAIT_UNSHARD and RESHARD."""

from collections import defaultdict
from functools import cache

from sim.model.sharding import Gather
from sim.pipeline.actions import OPTIMIZER, Action, Hook, Kind
from sim.pipeline.buckets import Buckets, with_hooks


def add_unshard(actions: list[Action], buckets: Buckets) -> list[Action]:
    """Gather each bucket for the passes that need it or, with nothing to overlap, all after the optimizer.

    Weights that stay whole are gathered once a step, which brings in the optimizer's last update.
    """
    gather = buckets.sharding.gather
    if not (gather and buckets.whole.unshard.collectives):
        return actions
    if not (buckets.sharding.weights or gather.overlapped):
        return [*actions, buckets.whole.unshard._replace(blocking=True)]
    return _Unsharding(actions, buckets, gather).program()


class _Unsharding:
    """Follows which buckets are gathered along a rank's actions. A bucket is known by its UNSHARD."""

    def __init__(self, actions: list[Action], buckets: Buckets, gather: Gather) -> None:
        self._actions, self._buckets, self._gather = actions, buckets, gather
        self._gathered: dict[tuple[int, int], Action] = {}  # by stage and bucket
        self._in_flight: set[tuple[int, int]] = set()  # that nothing has waited for yet
        self._active: list[int] = []  # stages
        self._on_demand: list[tuple[int, int, Action]] = []  # the action and op that need a bucket
        self._hooks: defaultdict[int, list[Hook]] = defaultdict(list)
        self._before: defaultdict[int, list[Action]] = defaultdict(list)
        self._follow_up = cache(self._make_follow_up)

    def program(self) -> list[Action]:
        gather, stages = self._gather, self._buckets.pipeline.placement[self._buckets.rank]
        frees, begun, receives = gather.evicts or any(gather.reshard_after.values()), set[int](), 0
        for index, action in enumerate(self._actions):
            if not frees and len(begun) == len(stages):
                break
            if passes := action.passes:
                if gather.stages_ahead and [each.stage for each in passes] != self._active[:1]:
                    self._gather_stages(index, index - receives, min(gather.stages_ahead, len(stages)))
                self._use_buckets(index, action)
                begun.update(each.stage for each in passes)
            receives = (receives + 1) * action.kind.startswith("RECV")
        for number, (_, _, unshard) in enumerate(self._on_demand):
            index, op, _ = self._on_demand[max(number - gather.prefetch, 0)]
            if unshard.collectives:
                self._hooks[index].append(
                    Hook(op, unshard if gather.overlapped else unshard._replace(blocking=True))
                )
        if self._buckets.sharding.weights:  # the optimizer updates the shards
            self._before[self._actions.index(OPTIMIZER)] += self._reshard(list(self._gathered))
        program = with_hooks(self._actions, self._hooks)
        for index in sorted(self._before, reverse=True):
            program[index:index] = self._before[index]
        return program

    def _gather_stages(self, index: int, before: int, count: float) -> None:
        upcoming: dict[int, None] = {}
        while len(upcoming) < count and index < len(self._actions):
            upcoming |= dict.fromkeys(each.stage for each in self._actions[index].passes)
            index += 1
        if self._gather.evicts:
            self._before[before] += self._reshard([key for key in self._gathered if key[0] not in upcoming])
        for stage in (stage for stage in upcoming if stage not in self._active):
            for first, unshard, *_ in self._buckets.of_stage(stage):
                if (stage, first) not in self._gathered and unshard.collectives:
                    self._gathered[stage, first] = unshard
                    self._in_flight.add((stage, first))
                    self._before[before].append(unshard)
        self._active = list(upcoming)

    def _use_buckets(self, index: int, action: Action) -> None:
        passes, after, hooks = action.passes, self._gather.reshard_after, self._hooks[index]
        for first, stop, half, (block, unshard, *_) in self._buckets.spans(action.type):
            kind, key = passes[half].kind, (unshard.stage, block)
            if kind == "W" or first == stop:
                continue
            if key not in self._gathered:
                self._gathered[key] = unshard
                self._in_flight.add(key)
                self._on_demand.append((index, first, unshard))
            if key in self._in_flight and unshard.collectives and self._gather.overlapped:
                hooks.append(Hook(first, self._follow_up("WAIT_UNSHARD", *key, unshard.subject)))
            self._in_flight.discard(key)
            if kind in after.get(unshard.subject, after["layer"]):
                hooks += (Hook(stop, reshard) for reshard in self._reshard([key]))

    def _reshard(self, keys: list[tuple[int, int]]) -> list[Action]:
        freed = map(self._gathered.pop, keys)
        return [
            self._follow_up("RESHARD", each.stage, each.bucket, each.subject)
            for each in freed
            if each.collectives
        ]

    @staticmethod
    def _make_follow_up(kind: Kind, stage: int, bucket: int, subject: str) -> Action:
        return Action(kind, stage, subject=subject, bucket=bucket)
