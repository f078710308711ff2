"""Every cohort's score, with the expert loads drawn once and let go as soon as they are costed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.routing.loads import groups_differ
from sim.routing.tally import Tally
from sim.schedule.expert_work import ExpertWork
from sim.schedule.score import Score, write_score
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
    tallied: set[int] = set()
    for stages_held, positions in holders.items():
        for first in range(0, len(setting.places), len(setting.order)):
            places = [setting.places[first + position] for position in positions]
            experts = expert_work(setting, places[0])
            received = rows_by_stage(setting, positions[0], experts)
            for stage in sorted(received.keys() - tallied):
                assert tally and experts
                _add_to_tally(tally, setting, places[0], experts, setting.moe_layers(stage))
            for place in places:
                scores[place.index], rows[place.index] = write_score(setting, place, experts), received
        tallied.update(stages_held)
    return Costing([scores[p.index] for p in setting.places], [rows[p.index] for p in setting.places], tally)


def rows_by_stage(setting: Setting, position: int, experts: ExpertWork | None) -> dict[int, StageRows]:
    """For the position's stages that have experts."""
    rows = {}
    for stage in setting.agenda(position).stages:
        if experts and (layers := setting.moe_layers(stage)):
            received = np.array(
                [experts.received_rows(experts.source_of(each)) for each in layers], np.float32
            )
            rows[stage] = StageRows(received.sum(axis=0), received.max(axis=0))
    return rows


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
