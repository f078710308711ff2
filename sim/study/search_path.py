"""A close floor on one layout: the longest path through its order, with the engine's own piece times.

Left out, as they only add time: transfers that meet on a link, and every class of replicas but the first.
"""

from collections.abc import Iterable
from functools import cache, cached_property

import numpy as np

from sim.analysis.memory import Allocator, resident
from sim.hardware.tiers import Floats
from sim.schedule import folding
from sim.schedule.action import Pass, input_of, output_of
from sim.schedule.beats import BeatMaker
from sim.schedule.costing import StageRows, expert_work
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

    @cached_property
    def _experts(self) -> ExpertWork | None:
        return expert_work(self._setting, self._setting.places[0])

    def memory(self, positions: Iterable[int]) -> Floats:
        """[zero]: the most bytes allocated at any of these positions."""
        peaks: Floats = np.max([self._memory_at(position) for position in positions], axis=0)
        return peaks

    def time(self) -> Floats:
        """[zero]."""
        ends = np.array(self._ends())
        scenario, times = self._scenario, []
        for variant in self._variants:
            reducing, updating = np.array([self._closing(variant, p) for p in self._positions]).T
            ready = ends + reducing
            times.append(((ready.max() if scenario.software.clip_gradients else ready) + updating).max())
        return np.array(times)

    def _memory_at(self, position: int) -> list[float]:
        setting, rows = self._setting, {}
        blocks = {stage: setting.blocks(stage) for stage in setting.stages_at[position]}
        for stage in blocks:
            layers = [layer for block, layer in setting.stages[stage] if block.expert_parameters]
            if layers and (experts := self._experts):
                sources = [experts.source_of(layer) for layer in layers if layer is not None]
                received = np.array([experts.received_rows(source) for source in sources], np.float32)
                rows[stage] = StageRows(received.sum(axis=0), received.max(axis=0))
        peak = sum(Allocator(self._scenario, setting.order[position], blocks).usage(rows).peak)
        every = [block for stage in blocks.values() for block in stage]
        own, *others = (
            sum(resident(each, setting.held[position], every)) for each in (self._scenario, *self._variants)
        )
        return [peak - own + other for other in others]

    def _durations(self, position: int) -> list[float]:
        setting = self._setting
        score = ScoreWriter(setting, setting.places[position], self._experts).write()
        seconds = {passage: passage_seconds(passage)[0].tolist() for passage in score.passages}
        return [
            seconds[passage][version]
            for passage, version in map(score.versions.__getitem__, setting.order[position])
        ]

    def _ends(self) -> list[float]:
        """When each position has run its last action."""
        order, stages = self._setting.order, len(self._setting.stages)
        durations = [self._durations(position) for position in self._positions]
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
        setting = self._setting
        groups = np.stack([setting.ranks(setting.places[end]) for end in (source, target)], axis=-1)
        return self._seconds("send", groups, boundary_bytes(self._scenario))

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

    def _seconds(self, pattern: str, groups: np.ndarray, size: float) -> float:
        return float(self._setting.wiring.collective(pattern, groups, size).seconds(np.array([[size]]))[0])
