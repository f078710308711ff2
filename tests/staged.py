"""Stages of chosen costs, run through the real schedules, passes, costs and engine."""

from unittest import mock

from core_cases import HBM, MOE, UP, toy

import sim
from sim.hardware.kernel import Kernel
from sim.model.block import assemble
from sim.model.operator import Collective, Operator
from sim.model.parameters import Parameter
from sim.model.stages import StageBlock
from sim.spec.number_formats import BF16

TWO_EXPERT_RANKS = MOE | {"cluster.scale_up.size": 64, "layout.ep": 2, "software.overlap": ["ep", "pp"]}
CHUNK_BYTES = 1e9  # what a stage keeps from a forward pass


def work(seconds, phase="forward", weights=False, launches=1):
    return Kernel("work", "work", seconds * HBM, phase=phase, weight_gradient=weights, launches=launches)


def dispatch(seconds):
    """An All-to-All of two ranks, each of which sends half its buffer."""
    return Collective(f"dispatch {seconds}", "ep", "all_to_all", "ep", 2 * seconds * UP)


def block(forward, backward, experts=False, parameters=0):
    # Only stages with experts overlap their passes; these weigh next to nothing.
    weights = Parameter((parameters,), BF16), Parameter((1,), BF16, 10**9, local_experts=int(experts))
    only = Operator("chunk", tuple(forward), tuple(backward), CHUNK_BYTES, parameters=weights[: 1 + experts])
    return assemble([[only]])


def chunk(forward, backward, weights=0):
    return block([work(forward)], [work(backward - weights, "backward"), work(weights, "backward", True)])


def overlapping_chunk(forward, backward, weights, pair):
    """A chunk whose forward ends in a dispatch, of just the length that a pair saves.

    The pair runs the backward's first kernel, the forward, and the rest of the backward beside the dispatch.
    An empty dispatch in the backward hands the compute stream over.
    """
    hidden = forward + backward - pair
    return block(
        [work(forward - hidden), dispatch(hidden), work(0)],
        [
            work(0, "backward"),
            dispatch(0),
            work(backward - weights, "backward"),
            work(weights, "backward", True),
        ],
        experts=True,
    )


def run_stages(stages, *layers, **keys):
    """`stages` is the blocks of every stage, or a function from a stage's number to them. Sends are free."""
    scenario = toy({"software.overlap": ["pp"]}, *layers, layers=64, **keys)
    of_stage = stages if callable(stages) else lambda _: stages
    built = [
        tuple(StageBlock(each, "layer 0", 0) for each in of_stage(stage))
        for stage in range(scenario.layout.stages)
    ]
    with (
        mock.patch("sim.model.stages.Blocks.stages", return_value=built),
        mock.patch("sim.cost.tasks.send_bytes", return_value=0.0),
        mock.patch("sim.pipeline.optimizer._copies", return_value=[]),
        mock.patch("sim.routing.tally.RoutingTally.summary", return_value=None),  # no block follows the loads
    ):
        return sim.simulate(scenario)


def live_chunks(result):
    return [round(stage["memory"]["activations_bytes"] / CHUNK_BYTES, 6) for stage in result.stages]
