"""The passes that end a step: SYNC_GRAD, GRAD_NORM and OPTIMIZER."""

from collections import defaultdict
from collections.abc import Iterator

from sim.model.operator import Collective, Group, Pattern, Traffic
from sim.model.parameters import local_numel
from sim.model.sharding import Sharding
from sim.pipeline.actions import OPTIMIZER, Action
from sim.pipeline.pipeline import Pipeline


def add_sync_grad(actions: list[Action], pipeline: Pipeline, rank: int, sharding: Sharding) -> list[Action]:
    """Sum the gradients of redundant experts, of DualPipe's mirrored stages and of a shared embedding."""
    return [*actions, *_copies(pipeline, rank, sharding)]


def add_optimizer(actions: list[Action], pipeline: Pipeline) -> list[Action]:
    """Agree on the gradient norm across the pipeline if gradients are clipped, then update the weights."""
    clips = pipeline.scenario.software.clip_gradients and len(pipeline.ranks) > 1
    return [*actions, *[Action("GRAD_NORM")] * clips, OPTIMIZER]


def _copies(pipeline: Pipeline, rank: int, sharding: Sharding) -> Iterator[Action]:
    scenario, model, ep = pipeline.scenario, pipeline.scenario.model, pipeline.scenario.layout.ep

    def sync(subject: str, name: str, traffic: Traffic, numel: float, peers: tuple[int, ...] = ()) -> Action:
        group: Group = "pp" if peers else "ep"
        pattern: Pattern = "all_reduce" if peers else "all_to_all"
        size = numel * sharding.reduce.element_bytes
        collective = Collective(f"{name}.{pattern}", traffic, pattern, group, size)
        return Action("SYNC_GRAD", blocking=True, collectives=(collective,), peers=peers, subject=subject)

    def holders(stage: int) -> tuple[int, ...]:
        return tuple(holder for holder, stages in enumerate(pipeline.placement) if stage in stages)

    spare = scenario.routing.redundant_experts
    if spare and ep > 1 and (experts := local_numel(pipeline.parameters_on(rank)).expert):
        # Each spare copy sends its gradient to the original and gets the sum back, taken as spread evenly.
        numel = 2 * spare * experts / scenario.local_experts / (ep - 1)
        yield sync("redundant experts", "gradients.redundant", "dp", numel)
    mirrored = defaultdict[tuple[int, ...], float](float)
    for stage in pipeline.placement[rank]:
        if len(peers := holders(stage)) > 1:
            blocks = pipeline.blocks[stage]
            mirrored[peers] += sum(sharding.kept(block.numel, sharding.optimizer) for block in blocks)
    for peers, numel in mirrored.items():
        yield sync("mirrored stages", "gradients.mirror", "dp", numel, peers)
    if pipeline.ends_apart and (model.tied_embeddings or model.mtp_layers):
        ends = holders(0)[0], holders(len(pipeline.stages) - 1)[0]
        if rank in ends:
            yield sync("embedding", "embedding", "pp", model.vocab * model.hidden / scenario.layout.tp, ends)
