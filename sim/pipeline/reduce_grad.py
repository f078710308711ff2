"""The pass that adds REDUCE_GRAD and WAIT_REDUCE_GRAD."""

from collections import defaultdict

from sim.pipeline.actions import Action, Hook
from sim.pipeline.buckets import Buckets, with_hooks

WAIT = Action("WAIT_REDUCE_GRAD")


def add_reduce_grad(actions: list[Action], buckets: Buckets) -> list[Action]:
    """Reduce each bucket as a backward pass finishes it, after its stage's last pass, or all at the end."""
    sharding, reduce = buckets.sharding, buckets.sharding.reduce
    if not buckets.whole.reduce_everywhere.collectives:
        return actions
    if not (sharding.gradients or reduce.overlapped):
        return [*actions, buckets.whole.reduce_everywhere._replace(blocking=True)]
    passes = [
        (index, half, each.stage)
        for index, action in enumerate(actions)
        for half, each in enumerate(action.passes)
        if each.kind in "BW"
    ]
    last = {stage: (index, half, stage) for index, half, stage in passes}
    if not (reduce.every_pass or reduce.overlapped):
        return _after_last_passes(actions, buckets, sorted(last.values()))
    hooks = defaultdict(list)
    for index, half, stage in passes if reduce.every_pass else last.values():
        everywhere = reduce.replicas_every_pass or last[stage][0] == index
        for span in buckets.spans(actions[index].type):
            action = span.bucket.reduce_everywhere if everywhere else span.bucket.reduce
            if span.half == half and action.collectives:
                hooks[index].append(
                    Hook(span.stop, action if reduce.overlapped else action._replace(blocking=True))
                )
    return with_hooks(actions, hooks) + [WAIT] * reduce.overlapped


def _after_last_passes(
    actions: list[Action], buckets: Buckets, last: list[tuple[int, int, int]]
) -> list[Action]:
    """As PyTorch's pipelining does: once a stage has sent its last gradient, it reduces and waits."""
    program = list(actions)
    for index, _, stage in reversed(last):
        while index + 1 < len(actions) and actions[index + 1].kind.startswith("SEND"):
            index += 1
        reductions = [each.reduce_everywhere for each in buckets.of_stage(stage)]
        if due := [each for each in reductions if each.collectives]:
            program[index + 1 : index + 1] = *due, WAIT
    return program
