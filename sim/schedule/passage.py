"""One form of action on one cohort, costed in arrays for every micro-batch at once."""

from dataclasses import dataclass, field

import numpy as np

from sim.engine.program import Transfer, Weave
from sim.schedule.agenda import Form
from sim.schedule.exchanges import Exchanges
from sim.schedule.expert_work import ExpertWork
from sim.schedule.setting import Place, Setting
from sim.schedule.templates import Part, Template
from sim.spec.arrays import Floats, Ints
from sim.workload.operator import Collective


@dataclass(eq=False)
class Passage:
    """It has a version for each use, or one if their loads are alike. Arrays are [version, piece]."""

    form: Form
    template: Template
    work: Floats  # the slowest rank's, with the host's stall
    steady_mean: Floats  # [piece]: the mean rank's, without it, where no expert runs
    expert_mean: dict[int, Floats]  # piece -> [version]: the same where they do
    wire: Floats
    stall: Floats  # [piece]
    recompute: Floats  # [piece]: the part of `mean` that is recomputation
    transfers: list[Transfer | None]
    by_rank: dict[int, Floats] = field(default_factory=dict)  # piece -> [version, rank or seat], if woven
    first: int = 0  # its first piece in the cohort's table
    weave: Weave | None = None

    @property
    def mean(self) -> Floats:
        mean = np.repeat(self.steady_mean[None], len(self.work), axis=0)
        for piece, by_version in self.expert_mean.items():
            mean[:, piece] = by_version
        return mean


class PassageWriter:
    def __init__(self, setting: Setting, place: Place, experts: ExpertWork | None) -> None:
        self._setting, self._place, self._experts = setting, place, experts
        self._slowdowns = setting.slowdowns(place)
        self._exchanges = Exchanges(setting, place, experts)

    def write(self, form: Form, batches: Ints) -> Passage:
        """`batches` is [use, side]. The host's stalls come later, as they depend on the other passages."""
        template = self._setting.template(form, self._place.position)
        count = len(batches) if template.with_experts and self._loads_vary(form, template) else 1
        width, slow = len(template.pieces), self._slowdowns
        slowest, average = (1.0, 1.0) if slow is None else (slow.max(), slow.mean())
        passage = Passage(
            form,
            template,
            work=np.repeat(template.seconds[None] * slowest, count, axis=0),
            steady_mean=template.seconds * average,
            expert_mean={},
            wire=np.zeros((count, width)),
            stall=np.zeros(width),
            recompute=template.recompute * average,
            transfers=[None] * width,
        )
        if template.woven and slow is not None:
            passage.by_rank = {index: seconds * slow[None] for index, seconds in enumerate(template.seconds)}
        for alike in template.with_experts:
            for indices in self._with_equal_loads(alike):
                self._add_experts(passage, indices, batches[:count])
        for collective, alike in template.collectives:
            for indices in self._with_equal_loads(alike) if collective.per_row else [alike]:
                self._add_collective(passage, collective, indices, batches)
        if template.woven and not self._setting.scenario.software.exact:
            self._delay_exchanges(passage)
        return passage

    def _with_equal_loads(self, alike: list[int]) -> list[list[int]]:
        assert self._experts
        return [[index] for index in alike] if self._experts.layers_differ else [alike]

    def _loads_vary(self, form: Form, template: Template) -> bool:
        assert self._experts
        part = next(part for part in template.pieces[template.with_experts[0][0]] if part.beat.expert_costs)
        return len(self._experts.loads(self._layer(form, part))[0].rows) > 1

    def _layer(self, form: Form, part: Part) -> int:
        layer = self._setting.stages[form[part.side][0]][part.slot].layer
        assert self._experts and layer is not None
        return self._experts.source_of(layer)

    def _add_experts(self, passage: Passage, indices: list[int], batches: Ints) -> None:
        assert self._experts
        by_rank, recompute = passage.template.seconds[indices[0]], 0.0
        for part in passage.template.pieces[indices[0]]:
            for cost, again in part.beat.expert_costs:
                by_micro_batch = self._experts.seconds(cost, self._layer(passage.form, part))
                seconds = _chosen(by_micro_batch, batches[:, part.side])
                by_rank = by_rank + seconds
                recompute += seconds.mean() if again else 0.0
        if self._slowdowns is not None:
            by_rank = by_rank[:, self._setting.seats(self._place)] * self._slowdowns
        slowest, mean = by_rank.max(axis=1), by_rank.sum(axis=1) / by_rank.shape[1]
        uneven = passage.template.woven and (
            self._slowdowns is not None or (slowest > mean * (1 + 1e-12)).any()
        )
        for index in indices:
            passage.work[:, index], passage.expert_mean[index] = slowest, mean
            passage.recompute[index] += recompute
            if uneven:
                passage.by_rank[index] = by_rank

    def _add_collective(
        self, passage: Passage, collective: Collective, indices: list[int], batches: Ints
    ) -> None:
        template, part = passage.template, passage.template.pieces[indices[0]][0]
        layer = self._layer(passage.form, part) if collective.per_row else None
        (channel, sizes, seconds), transfer = self._exchanges.of(
            collective, layer, own_stream=template.modes[indices[0]] == "exchange"
        )
        sizes, seconds = (_chosen(each, batches[:, part.side]) for each in (sizes, seconds))
        channel.carry(collective.traffic, sizes.sum(axis=0) * (len(indices) * len(batches) / len(sizes)))
        for index in indices:
            passage.wire[:, index], passage.transfers[index] = seconds, transfer

    def _delay_exchanges(self, passage: Passage) -> None:
        """An exchange is slower beside compute than alone, for as long as there is compute to run."""
        exchanges, costs = passage.template.exchanges, self._setting.scenario.software.costs
        compute = passage.work.sum(axis=1, keepdims=True) / len(exchanges)
        passage.wire[:, exchanges] += costs.exchange_delay * np.minimum(passage.wire[:, exchanges], compute)


def _chosen(by_micro_batch: Floats, batches: Ints) -> Floats:
    """Loads that repeat are held once."""
    return by_micro_batch if len(by_micro_batch) == 1 else by_micro_batch.take(batches, axis=0, mode="wrap")
