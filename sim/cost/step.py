"""The costs of a whole step. Amounts are drawn once, and let go as soon as they are costed."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.cost.amounts import ExpertRows
from sim.cost.model import CostModel, GroupAmounts
from sim.cost.table import CostTable, cost_table
from sim.cost.world import RankGroup
from sim.hardware.kernel import Quantity
from sim.pipeline.pipeline import Pipeline
from sim.routing.tally import RoutingTally, Tally


class StageAmount(NamedTuple):
    """One quantity in one stage, [micro-batch or 1, column]."""

    total: NDArray[np.float32]  # over the stage's layers
    most: NDArray[np.float32]  # in one layer


StageAmounts = dict[tuple[int, Quantity], StageAmount]  # by stage and quantity


@dataclass(frozen=True)
class StepCosts:
    """For each rank group, its table and what its memory depends on; and totals over the cluster."""

    tables: list[CostTable]
    amounts: list[StageAmounts]
    tallies: dict[Quantity, Tally]
    routing: RoutingTally


def cost_step(model: CostModel) -> StepCosts:
    """Cost every rank group of the model's world."""
    pipeline, world = model.pipeline, model.world
    tables: dict[int, CostTable] = {}
    by_stage: dict[int, StageAmounts] = {}
    costs = StepCosts([], [], defaultdict(Tally), RoutingTally())
    holders = defaultdict(list)  # DualPipe's mirrored ranks hold the same stages, and so share their amounts
    for pp_rank, stages in enumerate(pipeline.placement):
        holders[stages].append(world.groups_at(pp_rank))
    tallied: set[int] = set()
    for stages, groups_by_rank in holders.items():
        for groups in zip(*groups_by_rank, strict=True):
            amounts = model.amounts(groups[0])
            _tally(costs, model, groups[0], amounts, sorted(set(stages) - tallied))
            held = stage_amounts(pipeline, groups[0].pp_rank, amounts)
            for group in groups:
                tables[group.index], by_stage[group.index] = cost_table(model, group, amounts), held
        tallied.update(stages)
    costs.tables.extend(tables[group.index] for group in world.groups)
    costs.amounts.extend(by_stage[group.index] for group in world.groups)
    return costs


def stage_amounts(pipeline: Pipeline, pp_rank: int, amounts: GroupAmounts) -> StageAmounts:
    """The amounts in each of a pipeline rank's stages, for the quantities that it follows."""
    found = {}
    for stage in pipeline.placement[pp_rank]:
        for quantity, each in amounts.items():
            if layers := pipeline.layers_following(quantity, stage):
                by_layer = np.array([each.by_column(layer) for layer in layers], np.float32)
                found[stage, quantity] = StageAmount(by_layer.sum(axis=0), by_layer.max(axis=0))
    return found


def _tally(
    costs: StepCosts, model: CostModel, group: RankGroup, amounts: GroupAmounts, stages: list[int]
) -> None:
    scenario = model.scenario
    runs = scenario.micro_batches * len(group.replicas) * scenario.layout.etp  # of each column
    for quantity, each in amounts.items():
        layers = (layer for stage in stages for layer in model.pipeline.layers_following(quantity, stage))
        for source, count in Counter(map(each.source_of, layers)).items():
            for drawn in each.draws(source):
                costs.tallies[quantity].add(source, drawn, runs * count)
            for load in each.loads(source) if isinstance(each, ExpertRows) else ():
                costs.routing.add(load, runs * count)
