"""How long one pipeline position is busy, with weaving and host stalls as the engine has them."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from sim.hardware.tiers import Floats
from sim.routing.replay import replayed_steps
from sim.schedule.action import Action
from sim.schedule.orders import GENERATORS, Pipeline
from sim.schedule.setting import Form, form_of
from sim.schedule.templates import Template
from sim.study.search_meter import Meter
from sim.study.search_passage import passage_seconds
from sim.study.search_probe import Probe
from sim.study.search_space import Kit
from sim.workload.optimizer import held_by


@lru_cache(maxsize=256)
def actions_by_form(schedule: str, pipeline: Pipeline, position: int) -> dict[Form, list[Action]]:
    actions: dict[Form, list[Action]] = {}
    for action in GENERATORS[schedule](pipeline, position):
        actions.setdefault(form_of(action), []).append(action)
    return actions


class Rehearsal:
    """One cohort of a kit, which can play any stage of any split."""

    def __init__(self, meter: Meter, kit: Kit, probe: Probe) -> None:
        self._meter, self._kit, self._probe = meter, kit, probe
        self._model = probe.setting.stages[0]
        self._even: dict[tuple[Template, int], Floats] = {}  # with even loads, like stages take like times

    def busy(
        self, split: tuple[int, ...], pp: int, batches: int, actions: dict[Form, list[Action]]
    ) -> Floats:
        """Seconds under ZeRO 0, 1, 2 and 3; the last two with the transfers that stop the compute stream."""
        probe, edges = self._probe, [0, *(1 + np.cumsum(split[:-1], dtype=int)).tolist(), None]
        probe.setting.stages = [self._model[first:stop] for first, stop in pairwise(edges)]
        steps = []
        for step in replayed_steps(self._meter.scenario) if self._meter.skewed else [0]:
            probe.take_loads(self._meter.loads(probe, batches, step) if self._meter.skewed else None)
            seconds = [len(alike) * self._seconds(form, alike, pp) for form, alike in actions.items()]
            steps.append(np.sum(seconds, axis=0))
        probe.take_loads(None)
        least: Floats = np.min(steps, axis=0)[[0, 0, 1, 2]]
        return least

    def _seconds(self, form: Form, actions: list[Action], pp: int) -> Floats:
        key = template, _ = self._probe.setting.template(form, 0), pp
        if self._meter.skewed or key not in self._even:
            passage = self._probe.passage(form, actions if self._meter.skewed else actions[:1])
            self._even[key] = passage_seconds(passage, self._stops(form, template, pp)).mean(axis=1)
        return self._even[key]

    def _stops(self, form: Form, template: Template, pp: int) -> Floats:
        """[ZeRO 1, 2 or 3, cue]: a block's gather before it and reduction after it, unless overlapped."""
        scenario, stops = self._probe.scenario, np.zeros((3, len(template.pieces) + 1))
        gathering = scenario.training.element_bytes * (not scenario.overlaps("dp_param"))
        reducing = scenario.training.gradient_bytes * (not scenario.overlaps("dp_grad"))
        if gathering or reducing:
            dense, expert = self._meter.gradient_rates(self._kit, pp)[:, 1]
            for (side, slot), (first, stop) in template.block_spans.items():
                stage, kind = form[side]
                held = held_by(scenario, self._probe.setting.blocks(stage)[slot : slot + 1])
                seconds = held.dense * dense + held.expert * expert
                stops[2, first] += seconds * gathering * (kind != "W")
                stops[1:, stop] += seconds * reducing * (kind in "BW")
        return stops
