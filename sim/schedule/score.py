"""All of one cohort's pieces, costed before the clock starts and joined into the engine's table."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from sim.engine.program import Cue, Pieces, Weave
from sim.orders.action import Action
from sim.schedule.agenda import Agenda
from sim.schedule.expert_work import ExpertWork
from sim.schedule.host import host_stalls
from sim.schedule.passage import Passage, PassageWriter
from sim.schedule.setting import Place, Setting
from sim.spec.arrays import Floats


@dataclass(frozen=True)
class Score:
    """A role is one piece of one passage, in all its versions."""

    agenda: Agenda
    pieces: Pieces
    stall: Floats  # [role]
    recompute_share: Floats  # [role]
    passages: list[Passage]  # in the order of their roles; the optimizer's is last

    @property
    def mean(self) -> Floats:
        """[piece]. Most of it repeats, so it is built when asked for and not kept."""
        return np.concatenate([passage.mean.ravel() for passage in self.passages])

    def version_of(self, action: Action) -> tuple[Passage, int]:
        number, use = self.agenda.numbers[action]
        return self.passages[number], use % len(self.passages[number].work)


def write_passages(setting: Setting, place: Place, experts: ExpertWork | None) -> list[Passage]:
    """One for each form of the agenda, with the host's stalls."""
    agenda, writer = setting.agenda(place.position), PassageWriter(setting, place, experts)
    passages = [writer.write(form, batches) for form, batches in agenda.micro_batches.items()]
    usual = {passage.form: (passage.template, _usual_durations(passage)) for passage in passages}
    stalls = host_stalls(setting.scenario, agenda, usual)
    for passage in passages:
        passage.stall = np.array(stalls[passage.form])
        passage.work += passage.stall
        passage.by_rank = {index: work + passage.stall[index] for index, work in passage.by_rank.items()}
    return passages


def write_score(setting: Setting, place: Place, experts: ExpertWork | None) -> Score:
    passages = write_passages(setting, place, experts)
    transfers = [transfer for passage in passages for transfer in passage.transfers]
    first = 0
    for passage in passages:
        passage.first, first = first, first + passage.work.size
        passage.weave = _weave_of(passage) if passage.template.woven else None
    roles = _roles(tuple(passage.work.shape for passage in passages))
    usual = np.concatenate([passage.mean.mean(axis=0) for passage in passages])
    recompute = np.concatenate([passage.recompute for passage in passages])
    return Score(
        setting.agenda(place.position),
        Pieces(_gather(passages, "work"), _gather(passages, "wire"), roles, transfers),
        stall=np.concatenate([passage.stall for passage in passages]),
        recompute_share=recompute / np.maximum(usual, 1e-300),
        passages=passages,
    )


@lru_cache(maxsize=2)
def _roles(shapes: tuple[tuple[int, ...], ...]) -> NDArray[np.unsignedinteger]:
    """Of each piece. A position's replicas are written one after another, and share the array."""
    edges = list(accumulate((width for _, width in shapes), initial=0))
    numbers = np.arange(edges[-1], dtype=np.min_scalar_type(edges[-1]))
    rows = zip(pairwise(edges), shapes, strict=True)
    return np.concatenate([np.tile(numbers[first:stop], versions) for (first, stop), (versions, _) in rows])


def _usual_durations(passage: Passage) -> list[float]:
    """On the compute stream, where a woven exchange takes no time."""
    inline = np.ones(len(passage.transfers))
    inline[passage.template.exchanges] = 0
    durations: list[float] = np.maximum(passage.work, passage.wire * inline).mean(axis=0).tolist()
    return durations


def _weave_of(passage: Passage) -> Weave:
    template, least = passage.template, np.maximum(passage.work, passage.wire).min(axis=0)
    least[template.exchanges] = 0
    for index, by_rank in passage.by_rank.items():
        least[index] = min(least[index], by_rank.min())
    cues = [
        Cue(mode, template.needs.get(index), transfer, passage.by_rank.get(index))
        for index, (mode, transfer) in enumerate(zip(template.modes, passage.transfers, strict=True))
    ]
    least_left = [*np.cumsum(least[::-1])[::-1].tolist(), 0.0]
    return Weave(passage.first, cues, least_left, is_even=len(passage.work) == 1 and not passage.by_rank)


def _gather(passages: list[Passage], column: str) -> Floats:
    """Join the passages' arrays into one, and leave views of it in their place."""
    joined = np.concatenate([getattr(passage, column).ravel() for passage in passages])
    for passage in passages:
        shape = getattr(passage, column).shape
        setattr(passage, column, joined[passage.first : passage.first + shape[0] * shape[1]].reshape(shape))
    return joined
