"""A close floor on one layout: the longest path through its order, with the engine's own piece times.

Left out, as they only add time: transfers that meet on a link, and every class of replicas but the first.
"""

from copy import copy
from functools import cache
from itertools import groupby

import numpy as np

from sim.analysis.memory import Allocator, resident
from sim.hardware.tiers import Floats, Ints
from sim.schedule import folding
from sim.schedule.action import Pass, input_of, output_of
from sim.schedule.beats import BeatMaker
from sim.schedule.copies import copies_across_positions
from sim.schedule.costing import _stage_rows, expert_work
from sim.schedule.expert_work import ExpertWork
from sim.schedule.score import ScoreWriter
from sim.schedule.setting import Setting
from sim.spec.scenario import Scenario
from sim.study.search_passage import passage_seconds
from sim.study.search_probe import Routes, SharedWiring
from sim.workload.block import assemble
from sim.workload.operator import Group, Operator
from sim.workload.optimizer import update_kernels
from sim.workload.stages import boundary_bytes


class Path:
    """One layout and trace step, at each of the ZeRO stages in `zeros`."""

    def __init__(self, scenario: Scenario, zeros: list[int], step: int, routes: Routes) -> None:
        self._scenario, self._setting = scenario, (setting := Setting(scenario, step))
        network = setting.wiring.network
        setting.wiring = SharedWiring(scenario, network, folding.own_links(setting.grid, network), routes)
        layouts = [scenario.layout.model_copy(update={"zero": zero}) for zero in zeros]
        self._variants = [scenario.model_copy(update={"layout": layout}) for layout in layouts]
        self._positions = range(scenario.layout.pp)

    def memory_at(self, position: int) -> Floats:
        """[zero]: allocated bytes."""
        return self._memory(position, expert_work(self._setting, self._setting.places[position]))

    def follow(self) -> tuple[Floats, Floats]:
        """Each [zero]: the seconds of the step, and the most bytes allocated at any position."""
        setting, durations, memories = self._setting, {}, []
        held = setting.stages_at.__getitem__
        for _, positions in groupby(sorted(self._positions, key=held), held):
            experts = expert_work(
                setting, setting.places[0]
            )  # anew, so that earlier layers' loads are let go
            for position in positions:
                durations[position] = self._durations(position, experts)
                memories.append(self._memory(position, experts))
        ends = np.array(self._ends(durations))
        return np.array([self._step(variant, ends) for variant in self._variants]), np.max(memories, axis=0)

    def _step(self, scenario: Scenario, ends: Floats) -> float:
        reducing, updating = np.array([self._closing(scenario, position) for position in self._positions]).T
        ready = ends + reducing
        setting = copy(self._setting)
        setting.scenario = scenario
        for copies in copies_across_positions(setting):
            size, holders = copies.parameters * scenario.training.gradient_bytes, list(copies.positions)
            ready[holders] = ready[holders].max() + self._seconds("all_reduce", self._across(holders), size)
        return float(((ready.max() if scenario.software.clip_gradients else ready) + updating).max())

    def _memory(self, position: int, experts: ExpertWork | None) -> Floats:
        setting = self._setting
        blocks = {stage: setting.blocks(stage) for stage in setting.stages_at[position]}
        layers = {stage: setting.moe_layers(stage) for stage in blocks}
        rows = {stage: _stage_rows(experts, each) for stage, each in layers.items() if experts and each}
        peak = sum(Allocator(self._scenario, setting.order[position], blocks).usage(rows).peak)
        held, every = setting.held[position], [block for stage in blocks.values() for block in stage]
        passing = peak - sum(resident(self._scenario, held, every))
        return np.array([passing + sum(resident(variant, held, every)) for variant in self._variants])

    def _durations(self, position: int, experts: ExpertWork | None) -> list[float]:
        score = ScoreWriter(self._setting, self._setting.places[position], experts).write()
        seconds = {passage: passage_seconds(passage)[0].tolist() for passage in score.passages}
        versions = map(score.versions.__getitem__, self._setting.order[position])
        return [seconds[passage][version] for passage, version in versions]

    def _ends(self, durations: dict[int, list[float]]) -> list[float]:
        """When each position has run its last action."""
        order, stages = self._setting.order, len(self._setting.stages)
        send, blocking = cache(self._send_seconds), not self._scenario.overlaps("pp")
        where = {
            output_of(each): p for p, actions in enumerate(order) for action in actions for each in action
        }
        arrived: dict[Pass | None, float] = {None: 0.0}
        waiting: dict[Pass | None, int] = {}
        free, reached, ready = [0.0] * len(order), [0] * len(order), list(self._positions)
        while ready:
            position = ready.pop()
            for index in range(reached[position], len(order[position])):
                action = order[position][index]
                inputs = [input_of(each, stages) for each in action if each.kind != "W"]
                if absent := [needed for needed in inputs if needed not in arrived]:
                    waiting[absent[0]], reached[position] = position, index
                    break
                end = max(free[position], 0.0, *map(arrived.__getitem__, inputs)) + durations[position][index]
                free[position] = end
                for output in map(output_of, action):
                    onward = Pass(output.stage + (1 if output.kind == "F" else -1), *output[1:])
                    target = position if output.kind == "W" else where.get(onward, position)
                    arrived[output] = arrival = end + (send(position, target) if target != position else 0.0)
                    if blocking:
                        free[position] = max(free[position], arrival)
                    if output in waiting:
                        ready.append(waiting.pop(output))
        return free

    def _send_seconds(self, source: int, target: int) -> float:
        return self._seconds("send", self._across([source, target]), boundary_bytes(self._scenario))

    def _across(self, positions: list[int]) -> Ints:
        """Groups that join each rank to its peers at the other positions."""
        return np.stack([self._setting.ranks(self._setting.places[each]) for each in positions], axis=-1)

    def _closing(self, scenario: Scenario, position: int) -> tuple[float, float]:
        """The seconds of reductions after the last action, and those of the update and its gather."""
        setting, training, zero = self._setting, scenario.training, scenario.layout.zero
        held = setting.held[position]
        shards: tuple[tuple[Group, float], ...] = (("dp", held.dense), ("edp", held.expert))

        def transfer(pattern: str, width: int) -> float:
            groups = ((setting.grid.groups[group], count) for group, count in shards if count)
            offset = setting.grid.offset(position)
            return sum(
                self._seconds(pattern, g[None] + offset, n * width) for g, n in groups if g.shape[1] > 1
            )

        block = assemble("optimizer", [[Operator("optimizer", update_kernels(scenario, held))]])
        updating = sum(beat.seconds for beat in BeatMaker(scenario).beats(block, "F"))
        updating *= min([1.0, *scenario.cluster.slow_devices.values()])
        if zero in (1, 2) and not scenario.overlaps("dp_param"):
            updating += transfer("all_gather", training.element_bytes)
        if zero < 2 and not scenario.overlaps("dp_grad"):
            return transfer("reduce_scatter" if zero else "all_reduce", training.gradient_bytes), updating
        return 0.0, updating

    def _seconds(self, pattern: str, groups: Ints, size: float) -> float:
        return float(self._setting.wiring.collective(pattern, groups, size).seconds(np.array([[size]]))[0])
