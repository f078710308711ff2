"""A rank group's cost table: all its actions, costed before the clock starts."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from sim.cost.actions import ActionCosts, CostedAction
from sim.cost.host import host_stalls
from sim.cost.model import CostModel, GroupAmounts
from sim.cost.world import RankGroup
from sim.engine.tasks import OpTable, Overlap, OverlappedOp
from sim.pipeline.rank_schedule import RankSchedule
from sim.spec.arrays import Floats


@dataclass(frozen=True)
class CostTable:
    """One rank group's costed actions, and their ops joined into the engine's table."""

    schedule: RankSchedule
    actions: list[CostedAction]  # one for each type; the optimizer's is last
    ops: OpTable
    stall: Floats  # [op]: seconds of waiting for the host
    recompute_share: Floats  # [op]

    @property
    def mean(self) -> Floats:
        """[row]: the seconds of the mean rank's kernels."""
        return np.concatenate([action.mean.ravel() for action in self.actions])

    def rows_of(self, number: int) -> tuple[int, int, Overlap | None]:
        """The first and the stop row of the schedule's action with this number, and its overlap."""
        kind, use = self.schedule.uses[number]
        action = self.actions[kind]
        uses, width = action.work.shape
        first = action.first + use % uses * width
        return first, first + width, action.overlap


def cost_table(model: CostModel, group: RankGroup, amounts: GroupAmounts) -> CostTable:
    """Cost every action in the group's schedule, and the optimizer step."""
    schedule, costs = model.pipeline.schedule(group.pp_rank), ActionCosts(model, group, amounts)
    actions = [costs.cost(key, batches) for key, batches in schedule.micro_batches.items()]
    if not model.scenario.software.exact:
        for action, stalls in zip(actions, host_stalls(model, schedule, actions), strict=True):
            action.stall += stalls
            action.work += action.stall
            action.by_rank = {op: work + stalls[op] for op, work in action.by_rank.items()}
    first = 0
    for action in actions:
        action.first, first = first, first + action.work.size
        action.overlap = _overlap(action) if action.ops.overlapped else None
    transfers = [transfer for action in actions for transfer in action.transfers]
    op_of_row = _op_of_rows(tuple(action.work.shape for action in actions))
    usual = np.concatenate([action.mean.mean(axis=0) for action in actions])
    return CostTable(
        schedule,
        actions,
        OpTable(_join(actions, "work"), _join(actions, "transfer_time"), op_of_row, transfers),
        stall=np.concatenate([action.stall for action in actions]),
        recompute_share=np.concatenate([action.recompute for action in actions]) / np.maximum(usual, 1e-300),
    )


@lru_cache(maxsize=2)
def _op_of_rows(shapes: tuple[tuple[int, ...], ...]) -> NDArray[np.unsignedinteger]:
    """A pipeline rank's replicas are costed one after another, and share this array."""
    edges = list(accumulate((width for _, width in shapes), initial=0))
    numbers = np.arange(edges[-1], dtype=np.min_scalar_type(edges[-1]))
    rows = zip(pairwise(edges), shapes, strict=True)
    return np.concatenate([np.tile(numbers[first:stop], uses) for (first, stop), (uses, _) in rows])


def _overlap(action: CostedAction) -> Overlap:
    least = np.maximum(action.work, action.transfer_time).min(axis=0)
    least[action.ops.asynchronous] = 0
    for op, by_rank in action.by_rank.items():
        least[op] = min(least[op], by_rank.min())
    ops = [
        OverlappedOp(mode, action.ops.needs.get(op), transfer, action.by_rank.get(op))
        for op, (mode, transfer) in enumerate(zip(action.ops.modes, action.transfers, strict=True))
    ]
    return Overlap(action.first, ops, [*np.cumsum(least[::-1])[::-1].tolist(), 0.0])


def _join(actions: list[CostedAction], name: str) -> Floats:
    """Join one array of all the actions, and leave views of the result in their place."""
    joined = np.concatenate([getattr(action, name).ravel() for action in actions])
    for action in actions:
        uses, width = getattr(action, name).shape
        setattr(action, name, joined[action.first : action.first + uses * width].reshape(uses, width))
    return joined
