"""Stages of chosen costs, run through the real orders, templates, lowering and engine."""

from unittest import mock

from core_cases import HBM, MOE, UP, toy

import sim
from sim.workload.block import assemble
from sim.workload.kernel import Kernel
from sim.workload.operator import Collective, Operator
from sim.workload.stages import Placed

TWO_EXPERT_RANKS = MOE | {"cluster.scale_up.size": 64, "layout.ep": 2, "software.overlap": ["ep", "pp"]}
CHUNK_BYTES = 1e9  # what a stage keeps from a forward pass


def work(seconds, phase="forward", weights=False):
    return Kernel("work", "work", seconds * HBM, phase=phase, weight_gradient=weights)


def exchange(seconds):
    """An All-to-All of two ranks, each of which sends half its buffer."""
    return Collective(f"exchange {seconds}", "ep", "all_to_all", "ep", 2 * seconds * UP)


def block(forward, backward, experts=False, parameters=0.0):
    operators = [Operator("chunk", tuple(forward), tuple(backward), saved=CHUNK_BYTES, parameters=parameters)]
    # Only stages with experts are woven; these weigh next to nothing.
    operators += [Operator("experts", parameters=1e-9, per_expert=True)] * experts
    return assemble("chunk", [operators])


def chunk(forward, backward, weights=0):
    return block([work(forward)], [work(backward - weights, "backward"), work(weights, "backward", True)])


def overlapping_chunk(forward, backward, weights, pair):
    """A chunk whose forward ends in an exchange, of just the length that a pair saves.

    The pair runs the backward's first kernel, the forward, and the rest of the backward beside the exchange.
    An empty exchange in the backward hands the compute stream over.
    """
    hidden = forward + backward - pair
    return block(
        [work(forward - hidden), exchange(hidden), work(0)],
        [
            work(0, "backward"),
            exchange(0),
            work(backward - weights, "backward"),
            work(weights, "backward", True),
        ],
        experts=True,
    )


def run_stages(stages, *layers, **keys):
    """`stages` is the blocks of every stage, or a function from a stage's number to them. Sends are free."""
    scenario = toy({"software.overlap": ["pp"]}, *layers, layers=64, **keys)
    of_stage = stages if callable(stages) else lambda _: stages
    built = [tuple(Placed(each, 0) for each in of_stage(stage)) for stage in range(scenario.layout.stages)]
    with (
        mock.patch("sim.workload.stages.Blocks.stages", return_value=built),
        mock.patch("sim.schedule.lowering.boundary_bytes", return_value=0.0),
        mock.patch("sim.schedule.lowering.copies_across_positions", return_value=[]),
    ):
        return sim.simulate(scenario)


def live_chunks(result):
    return [round(stage["memory"]["activations_bytes"] / CHUNK_BYTES, 6) for stage in result.stages]
