"""The program of a step: each pipeline rank's schedule, put through the passes."""

from sim.model.sharding import sharding_of
from sim.pipeline.actions import Action
from sim.pipeline.data_parallel import add_reduce_grad, add_unshard
from sim.pipeline.optimizer import add_optimizer, add_sync_grad
from sim.pipeline.pipeline import Pipeline
from sim.pipeline.sends import add_send_recv

Program = list[list[Action]]  # for each pipeline rank


def build_program(pipeline: Pipeline) -> Program:
    """Everything that the pipeline's ranks do in one step."""
    return [rank_program(pipeline, rank) for rank in pipeline.ranks]


def rank_program(pipeline: Pipeline, rank: int) -> list[Action]:
    """Everything that one pipeline rank does in one step, in order."""
    scenario, sharding = pipeline.scenario, sharding_of(pipeline.scenario)
    actions = pipeline.schedule(rank).actions
    actions = add_send_recv(actions, len(pipeline.stages), blocking=not scenario.overlaps("pp"))
    actions = add_reduce_grad(actions, pipeline, rank, sharding)
    actions = add_sync_grad(actions, pipeline, rank, sharding)
    actions = add_optimizer(actions, pipeline)
    return add_unshard(actions, pipeline, rank, sharding)
