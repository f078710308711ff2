"""The model as blocks, dealt out to pipeline stages."""

from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

from sim.orders.schedules import SCHEDULES
from sim.spec.scenario import Scenario
from sim.workload.block import Block, assemble
from sim.workload.ends import embedding, head, next_token_input
from sim.workload.layer import layer_block
from sim.workload.primitives import Primitives


class Placed(NamedTuple):
    block: Block
    layer: int | None = None  # MTP layers are numbered after the last


Stage = tuple[Placed, ...]


class Blocks:
    """Each distinct block is built once. None depends on how the pipeline is laid out."""

    def __init__(self, scenario: Scenario) -> None:
        model, ops = scenario.model, Primitives(scenario)
        self._model, self._ops = model, ops
        block_of = cache(partial(layer_block, ops))
        self._layers = [
            Placed(block_of(model.is_moe(index), model.is_windowed(index)), index)
            for index in range(model.layers + model.mtp_layers)
        ]
        self._embedding = Placed(assemble("embedding", [[embedding(ops)]]))
        self._output = cache(self._output_blocks)

    def stages(self, scenario: Scenario) -> list[Stage]:
        edges = [0, *accumulate(scenario.stage_layers)]
        stages = [self._layers[first:stop] for first, stop in pairwise(edges)]
        stages[0].insert(0, self._embedding)
        stages[-1] += self._output(ends_apart(scenario))
        if scatters_sends(scenario):
            ops = self._ops
            gather = ops.tp_collective(
                "pipeline", "all_gather", boundary_bytes(scenario) * scenario.layout.tp
            )
            ahead = assemble("receive", [[ops.operator("receive", forward=gather)]])
            back = assemble("receive", [[ops.operator("receive", backward=gather)]])
            for earlier, later in pairwise(stages):
                earlier.append(Placed(back))
                later.insert(0, Placed(ahead))
        return [tuple(stage) for stage in stages]

    def _output_blocks(self, apart: bool) -> list[Placed]:
        """What follows the model's layers: each MTP layer with its pass through the head, then the head."""
        model, output = self._model, head(self._ops)
        weightless = [replace(op, parameters=0.0) if op.name == "head" else op for op in output]
        borrowed_head = assemble("head", [weightless])
        blocks = []
        for depth, layer in enumerate(self._layers[model.layers :]):
            own_table = apart and depth == 0 and not model.tied_embeddings
            joined = assemble("mtp", [next_token_input(self._ops, own_table)])
            blocks += [Placed(joined), layer, Placed(borrowed_head)]
        shares_table = model.tied_embeddings and not apart
        return [*blocks, Placed(borrowed_head if shares_table else assemble("head", [output]))]


def scatters_sends(scenario: Scenario) -> bool:
    return scenario.software.scatter_pipeline_sends and scenario.layout.tp > scenario.layout.sequence_shards


def boundary_bytes(scenario: Scenario) -> float:
    """What each rank sends to the next stage for one micro-batch."""
    whole = scenario.local_tokens * scenario.model.hidden * scenario.training.element_bytes
    return whole / scenario.layout.tp if scatters_sends(scenario) else whole


def ends_apart(scenario: Scenario) -> bool:
    """Whether the last stage is on another rank than the embedding, and needs a copy to use it."""
    if order := scenario.inputs.order:
        ends = {"0", str(scenario.layout.stages - 1)}
        return not any(ends <= {cell.partition("F")[0] for cell in row} for row in order)
    return scenario.layout.pp > 1 and not SCHEDULES[scenario.layout.schedule].joins_ends
