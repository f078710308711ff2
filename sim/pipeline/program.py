"""The program of a step: each pipeline rank's schedule, put through the passes."""

from sim.model.sharding import sharding_of
from sim.pipeline.actions import Action
from sim.pipeline.buckets import Buckets
from sim.pipeline.offload import add_activation_offload, add_optimizer_offload
from sim.pipeline.optimizer import add_optimizer, add_sync_grad
from sim.pipeline.pipeline import Pipeline
from sim.pipeline.reduce_grad import add_reduce_grad
from sim.pipeline.sends import add_send_recv
from sim.pipeline.unshard import add_unshard

Program = list[list[Action]]  # for each pipeline rank


def build_program(pipeline: Pipeline) -> Program:
    """Everything that the pipeline's ranks do in one step."""
    return [rank_program(pipeline, rank) for rank in pipeline.ranks]


def rank_program(pipeline: Pipeline, rank: int) -> list[Action]:
    """Everything that one pipeline rank does in one step, in order."""
    scenario, sharding = pipeline.scenario, sharding_of(pipeline.scenario)
    actions, buckets = pipeline.schedule(rank).actions, Buckets(pipeline, rank, sharding)
    actions = add_send_recv(actions, len(pipeline.stages), blocking=not scenario.overlaps("pp"))
    actions = add_reduce_grad(actions, buckets)
    actions = add_sync_grad(actions, pipeline, rank, sharding)
    actions = add_optimizer(actions, pipeline)
    actions = add_optimizer_offload(actions, pipeline, rank, sharding)
    actions = add_activation_offload(actions, pipeline, rank)
    return add_unshard(actions, buckets)
