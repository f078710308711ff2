"""All of one cohort's pieces, costed in arrays before the clock starts."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sim.engine.program import Cue, Pieces, Transfer, Weave
from sim.hardware.tiers import Floats, Ints
from sim.schedule.action import Action
from sim.schedule.expert_work import ExpertWork
from sim.schedule.host import host_stalls
from sim.schedule.setting import UPDATE, Form, Place, Setting
from sim.schedule.templates import Part, Template
from sim.schedule.wiring import Channel, Shape
from sim.workload.experts import deduplicates
from sim.workload.operator import Collective


@dataclass(eq=False)
class Passage:
    """One form of action, in as many versions as its loads call for. Arrays are [version, piece]."""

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


@dataclass(frozen=True)
class Score:
    pieces: Pieces
    stall: Floats  # [role]
    recompute_share: Floats  # [role]
    passages: list[Passage]  # in the order of their roles; the optimizer's is last
    versions: dict[Action, tuple[Passage, int]]

    @property
    def mean(self) -> Floats:
        """[piece]. Most of it repeats, so it is built when asked for and not kept."""
        return np.concatenate([passage.mean.ravel() for passage in self.passages])


class _Exchange(NamedTuple):
    channel: Channel
    transfer: Transfer
    seconds: Floats  # [micro-batch or 1]
    sizes: Floats  # [micro-batch or 1, size]


class ScoreWriter:
    def __init__(self, setting: Setting, place: Place, experts: ExpertWork | None) -> None:
        self._setting, self._place, self._experts = setting, place, experts
        self._scenario = setting.scenario
        self._slowdowns = setting.slowdowns(place)
        self._exchanges: dict[tuple[object, ...], _Exchange] = {}

    def write(self) -> Score:
        actions: dict[Form, list[Action]] = {}
        position = self._place.position
        for form, action in zip(self._setting.forms[position], self._setting.order[position], strict=True):
            actions.setdefault(form, []).append(action)
        actions[()] = [UPDATE]
        passages = [self._passage(form, alike) for form, alike in actions.items()]
        self._add_stalls(passages)
        versions, roles, first, role = {}, [], 0, 0
        for passage, alike in zip(passages, actions.values(), strict=True):
            count, width = passage.work.shape
            versions.update({action: (passage, number % count) for number, action in enumerate(alike)})
            roles.append(np.tile(np.arange(role, role + width), count))
            passage.first, first, role = first, first + count * width, role + width
            passage.weave = _weave_of(passage) if passage.template.woven else None
        transfers = [transfer for passage in passages for transfer in passage.transfers]
        usual = np.concatenate([passage.mean.mean(axis=0) for passage in passages])
        work, wire = _gather(passages, "work"), _gather(passages, "wire")
        narrow = np.concatenate(roles).astype(np.min_scalar_type(role))
        return Score(
            Pieces(work, wire, narrow, transfers),
            stall=np.concatenate([passage.stall for passage in passages]),
            recompute_share=np.concatenate([passage.recompute for passage in passages])
            / np.maximum(usual, 1e-300),
            passages=passages,
            versions=versions,
        )

    def _passage(self, form: Form, actions: list[Action]) -> Passage:
        template = self._setting.template(form, self._place.position)
        batches = np.array([[each.micro_batch for each in action] for action in actions], dtype=np.int64)
        count = len(actions) if template.with_experts and self._loads_vary(form, template) else 1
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
        for index in template.with_experts:
            self._add_experts(passage, index, batches[:count])
        for collective, indices in template.collectives.values():
            self._add_collective(passage, collective, indices, batches)
        if template.woven and not self._scenario.software.exact:
            self._delay_exchanges(passage)
        return passage

    def _loads_vary(self, form: Form, template: Template) -> bool:
        assert self._experts
        part = next(part for part in template.pieces[template.with_experts[0]] if part.beat.expert_costs)
        return len(self._experts.loads(self._layer(form, part))[0].rows) > 1

    def _layer(self, form: Form, part: Part) -> int:
        layer = self._setting.stages[form[part.side][0]][part.slot].layer
        assert self._experts and layer is not None
        return self._experts.source_of(layer)

    def _add_experts(self, passage: Passage, index: int, batches: Ints) -> None:
        assert self._experts
        by_rank = passage.template.seconds[index : index + 1, None]
        for part in passage.template.pieces[index]:
            for cost, again in part.beat.expert_costs:
                seconds = _chosen(
                    self._experts.seconds(cost, self._layer(passage.form, part)), batches[:, part.side]
                )
                by_rank = by_rank + seconds
                passage.recompute[index] += seconds.mean() if again else 0.0
        if self._slowdowns is not None:
            by_rank = by_rank[:, self._setting.seats(self._place)] * self._slowdowns
        passage.work[:, index] = by_rank.max(axis=1)
        passage.expert_mean[index] = by_rank.sum(axis=1) / by_rank.shape[1]
        uneven = (passage.work[:, index] > passage.expert_mean[index] * (1 + 1e-12)).any()
        if passage.template.woven and (uneven or self._slowdowns is not None):
            passage.by_rank[index] = by_rank

    def _add_collective(
        self, passage: Passage, collective: Collective, indices: list[int], batches: Ints
    ) -> None:
        own_stream = passage.template.woven and collective.traffic == "ep"
        if not collective.per_row:
            exchange = self._exchange(collective, None, own_stream)
            passage.wire[:, indices] = exchange.seconds[0]
            exchange.channel.carry(collective.traffic, collective.bytes * len(indices) * len(batches))
            for index in indices:
                passage.transfers[index] = exchange.transfer
            return
        for index in indices:
            part = passage.template.pieces[index][0]
            exchange = self._exchange(collective, self._layer(passage.form, part), own_stream)
            passage.wire[:, index] = _chosen(exchange.seconds, batches[:, part.side])
            sizes = _chosen(exchange.sizes, batches[:, part.side])
            exchange.channel.carry(collective.traffic, sizes.sum(axis=0) * (len(batches) / len(sizes)))
            passage.transfers[index] = exchange.transfer

    def _exchange(self, collective: Collective, layer: int | None, own_stream: bool) -> _Exchange:
        key = (collective.name, collective.bytes, layer, own_stream)
        if key not in self._exchanges:
            wiring, index = self._setting.wiring, self._place.index
            channel, sizes, seconds = self._sized(collective, layer)
            transfer = Transfer(
                collective.name, collective.traffic, (index,), wiring.compute_share(collective.pattern)
            )
            usual = sizes.sum(axis=0) / len(sizes), float(seconds.sum()) / len(seconds)
            wiring.transfer(channel, *usual, transfer, (index, own_stream))
            self._exchanges[key] = _Exchange(channel, transfer, seconds, sizes)
        return self._exchanges[key]

    def _sized(self, collective: Collective, layer: int | None) -> tuple[Channel, Floats, Floats]:
        setting, layout = self._setting, self._scenario.layout
        if layer is None or self._experts is None:
            sizes = np.array([[collective.bytes]])
            channel = setting.wiring.collective(
                collective.pattern, setting.groups(self._place, collective.group), collective.bytes
            )
            return channel, sizes, channel.seconds(sizes)
        if collective.group == "etp":  # each ETP group moves its own rows, and the fullest sets the time
            rows = self._experts.received_rows(layer) * collective.bytes
            channel = setting.wiring.collective(collective.pattern, setting.groups(self._place, "etp"), 0.0)
            return channel, rows.mean(axis=1, keepdims=True), channel.seconds(rows.max(axis=1, keepdims=True))
        groups = setting.groups(self._place, "experts")
        groups = groups.reshape(*groups.shape[:2], layout.ep, layout.etp)
        parts = None
        if deduplicates(self._scenario):
            nodes = setting.wiring.network.domain_of[groups[0, 0, :, 0]]
            parts = tuple(np.cumsum(np.diff(nodes, prepend=nodes[0]) != 0).tolist())
        rows = self._experts.sent_rows(layer, parts)
        channel = setting.wiring.channel(Shape(collective.pattern, parts, rows.shape[2] > 1), groups)
        sizes = rows.reshape(len(rows), -1) * collective.bytes
        return channel, sizes, channel.seconds(sizes)

    def _delay_exchanges(self, passage: Passage) -> None:
        """An exchange is slower beside compute than alone, for as long as there is compute to run."""
        exchanges = passage.template.exchanges
        beside = np.minimum(
            passage.wire[:, exchanges], passage.work.sum(axis=1, keepdims=True) / len(exchanges)
        )
        passage.wire[:, exchanges] += self._scenario.software.costs.exchange_delay * beside

    def _add_stalls(self, passages: list[Passage]) -> None:
        usual = {passage.form: (passage.template, _usual_durations(passage)) for passage in passages}
        stalls = host_stalls(self._scenario, self._setting.forms[self._place.position], usual)
        for passage in passages:
            passage.stall = np.array(stalls[passage.form])
            passage.work += passage.stall
            for index, by_rank in passage.by_rank.items():
                passage.by_rank[index] = by_rank + passage.stall[index]


def _usual_durations(passage: Passage) -> list[float]:
    """On the compute stream, where a woven exchange takes no time."""
    inline = np.ones(len(passage.transfers))
    inline[passage.template.exchanges] = 0
    durations: list[float] = np.maximum(passage.work, passage.wire * inline).mean(axis=0).tolist()
    return durations


def _weave_of(passage: Passage) -> Weave:
    template, least = passage.template, passage.work.min(axis=0)
    least[template.exchanges] = 0
    for index, by_rank in passage.by_rank.items():
        least[index] = min(least[index], by_rank.min())
    cues = [
        Cue(
            mode,
            template.needs.get(index),
            transfer if mode == "exchange" else None,
            passage.by_rank.get(index),
        )
        for index, (mode, transfer) in enumerate(zip(template.modes, passage.transfers, strict=True))
    ]
    least_left = np.cumsum(least[::-1])[::-1].tolist()
    return Weave(passage.first, cues, [*least_left, 0.0], "level" not in template.modes)


def _chosen(by_micro_batch: Floats, batches: Ints) -> Floats:
    return by_micro_batch if len(by_micro_batch) == 1 else by_micro_batch[batches]


def _gather(passages: list[Passage], column: str) -> Floats:
    """Join the passages' arrays into one, and leave views of it in their place."""
    joined = np.concatenate([getattr(passage, column).ravel() for passage in passages])
    for passage in passages:
        shape = getattr(passage, column).shape
        setattr(passage, column, joined[passage.first : passage.first + shape[0] * shape[1]].reshape(shape))
    return joined
