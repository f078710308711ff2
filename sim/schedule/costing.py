"""Every cohort's score, with the expert loads drawn once and let go as soon as they are costed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.routing.loads import groups_differ
from sim.routing.tally import Tally
from sim.schedule.expert_work import ExpertWork
from sim.schedule.score import Score, ScoreWriter
from sim.schedule.setting import Place, Setting


class StageRows(NamedTuple):
    """Rows that a stage's experts receive, [micro-batch or 1, seat]."""

    total: NDArray[np.float32]  # over its layers
    most: NDArray[np.float32]  # in one layer


@dataclass(frozen=True)
class Costing:
    scores: list[Score]
    rows: list[dict[int, StageRows]]  # for each cohort, by stage
    tally: Tally | None


def cost_step(setting: Setting) -> Costing:
    tally = Tally() if setting.loads else None
    scores: dict[int, Score] = {}
    rows: dict[int, dict[int, StageRows]] = {}
    # DualPipe's mirrored positions hold the same stages, and so share their loads.
    holders: dict[tuple[int, ...], list[int]] = {}
    for position, stages in enumerate(setting.stages_at):
        holders.setdefault(tuple(stages), []).append(position)
    untallied = set(range(len(setting.stages)))
    for held, positions in holders.items():
        layers = {stage: found for stage in held if (found := setting.moe_layers(stage))}
        for first in range(0, len(setting.places), len(setting.order)):
            places = [setting.places[first + position] for position in positions]
            experts, received = expert_work(setting, places[0]), {}
            if experts and tally:
                received = {stage: _stage_rows(experts, each) for stage, each in layers.items()}
                for stage in sorted(untallied.intersection(layers)):
                    _add_to_tally(tally, setting, places[0], experts, layers[stage])
            for place in places:
                scores[place.index], rows[place.index] = (
                    ScoreWriter(setting, place, experts).write(),
                    received,
                )
        untallied.difference_update(held)
    return Costing([scores[p.index] for p in setting.places], [rows[p.index] for p in setting.places], tally)


def _stage_rows(experts: ExpertWork, layers: list[int]) -> StageRows:
    received = np.array([experts.received_rows(experts.source_of(layer)) for layer in layers], np.float32)
    return StageRows(received.sum(axis=0), received.max(axis=0))


def expert_work(setting: Setting, place: Place) -> ExpertWork | None:
    if setting.loads is None:
        return None
    groups = setting.group_numbers(place, "experts")[0].tolist()
    return ExpertWork(setting.loads, groups if groups_differ(setting.scenario) else [0] * len(groups))


def _add_to_tally(
    tally: Tally, setting: Setting, place: Place, experts: ExpertWork, layers: list[int]
) -> None:
    sources = [experts.source_of(layer) for layer in layers]
    for source in dict.fromkeys(sources):
        for load in experts.loads(source):
            tally.add(
                source, load, setting.scenario.micro_batches * len(place.replicas) * sources.count(source)
            )
