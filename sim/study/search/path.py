"""Close floors on one layout, from the engine's own piece times: at one position, and along the whole order.

Left out, as they only add time: transfers that meet on a link, and every class of replicas but the first.
"""

from functools import cache, partial
from itertools import groupby

import numpy as np

from sim.analysis.memory import Allocator, resident
from sim.orders.action import reader_of
from sim.schedule.copies import copies_across_positions
from sim.schedule.costing import expert_work, rows_by_stage
from sim.schedule.data_parallel import shards_of
from sim.schedule.expert_work import ExpertWork
from sim.schedule.passage import Passage
from sim.schedule.score import write_passages
from sim.schedule.setting import Setting
from sim.spec.arrays import Floats, Ints
from sim.study.search.longest_path import last_ends
from sim.study.search.passage_time import passage_seconds
from sim.workload.optimizer import Held, held_by, update_block
from sim.workload.stages import boundary_bytes


class Path:
    """One layout and trace step, at each of the ZeRO stages in `zeros`."""

    def __init__(self, setting: Setting, zeros: list[int]) -> None:
        self._setting, self._scenario, self._zeros = setting, setting.scenario, np.array(zeros)
        layouts = [setting.scenario.layout.model_copy(update={"zero": zero}) for zero in zeros]
        self._variants = [setting.scenario.model_copy(update={"layout": layout}) for layout in layouts]
        self._positions = range(setting.scenario.layout.pp)
        self._over_replicas, self._send = cache(self._seconds_over_replicas), cache(self._send_seconds)
        self._updating = cache(self._update_seconds)

    def seconds_at(self, position: int) -> Floats:
        """[zero]: of that position's actions alone, and of the sends that it waits for."""
        experts = expert_work(self._setting, self._setting.places[position])
        return np.asarray(self._durations(position, experts).sum(axis=1) + self._blocked(position))

    def memory_at(self, position: int) -> Floats:
        return self._memory(position, expert_work(self._setting, self._setting.places[position]))

    def follow(self) -> tuple[Floats, Floats]:
        """Each [zero]: the longest path through the order, and the most allocated bytes at any position."""
        setting, by_position, memories = self._setting, {}, []
        stages_at = setting.stages_at.__getitem__
        for _, positions in groupby(sorted(self._positions, key=stages_at), stages_at):
            experts = expert_work(setting, setting.places[0])  # anew, so that earlier loads are let go
            for position in positions:
                by_position[position] = self._durations(position, experts)
                memories.append(self._memory(position, experts))
        ends_with = cache(partial(last_ends, setting, self._send))  # ZeRO 0 and 1 have the same durations
        steps = [
            self._step(case, ends_with(tuple(tuple(by_position[p][case].tolist()) for p in self._positions)))
            for case in range(len(self._zeros))
        ]
        return np.array(steps), np.max(memories, axis=0)

    def _memory(self, position: int, experts: ExpertWork | None) -> Floats:
        setting, allocator = self._setting, Allocator(self._setting, position)
        rows = rows_by_stage(setting, position, experts)
        passing = sum(allocator.usage(rows).peak) - sum(allocator.resident)
        held, blocks = setting.held(position), setting.blocks_at(position)
        return np.array([passing + sum(resident(variant, held, blocks)) for variant in self._variants])

    def _durations(self, position: int, experts: ExpertWork | None) -> Floats:
        """[zero, action]."""
        setting, agenda = self._setting, self._setting.agenda(position)
        durations = np.empty((len(self._zeros), len(agenda.actions)))
        for passage in write_passages(setting, setting.places[position], experts)[:-1]:
            durations[:, agenda.uses[passage.form]] = passage_seconds(passage, self._stops(passage, position))
        return durations

    def _blocked(self, position: int) -> float:
        """Every shipped order sends to a neighbouring position."""
        agenda, pp = self._setting.agenda(position), self._scenario.layout.pp
        if self._scenario.overlaps("pp"):
            return 0.0
        elsewhere = set(range(self._scenario.layout.stages)).difference(agenda.stages)
        sending = 0
        for uses in agenda.uses.values():
            readers = filter(None, map(reader_of, agenda.actions[uses[0]]))
            sending += len(uses) if any(reader.stage in elsewhere for reader in readers) else 0
        return sending * min(self._send(position, (position + side) % pp) for side in (-1, 1))

    def _stops(self, passage: Passage, position: int) -> Floats:
        """[zero or 1, piece]: under ZeRO-2 and 3, a block's gather and reduction, unless overlapped."""
        scenario, template = self._scenario, passage.template
        gathers = (self._zeros == 3) & (not scenario.overlaps("dp_param"))
        reduces = (self._zeros >= 2) & (not scenario.overlaps("dp_grad"))
        if not (gathers | reduces).any():
            return np.zeros((1, len(template.pieces) + 1))
        stops = np.zeros((len(self._zeros), len(template.pieces) + 1))
        for (side, slot), (first, stop) in template.block_spans.items():
            stage, kind = passage.form[side]
            held = held_by(scenario, self._setting.blocks(stage)[slot : slot + 1])  # a stage may be empty
            if kind != "W":
                stops[:, first] += gathers * self._over_replicas("all_gather", held, position)
            if kind in "BW":
                stops[:, stop] += reduces * self._over_replicas("reduce_scatter", held, position)
        if scenario.layout.pp > 1:  # the first may pass in the wait for an input, and the last beside a send
            stops[:, [0, -1]] = 0
        return stops

    def _step(self, case: int, ends: Floats) -> float:
        scenario, setting = self._variants[case], self._setting
        reducing, updating = np.array([self._closing(case, position) for position in self._positions]).T
        ready = ends + reducing
        for copies in copies_across_positions(setting, scenario):
            size, holders = copies.parameters * scenario.training.gradient_bytes, list(copies.positions)
            ready[holders] = ready[holders].max() + self._seconds("all_reduce", self._across(holders), size)
        return float(((ready.max() if scenario.software.clip_gradients else ready) + updating).max())

    def _closing(self, case: int, position: int) -> tuple[float, float]:
        """The seconds of reductions after the last action, and those of the update and its gather."""
        scenario, held, zero = self._scenario, self._setting.held(position), self._zeros[case]
        reducing, updating = 0.0, self._updating(case, held)
        if zero in (1, 2) and not scenario.overlaps("dp_param"):
            updating += self._over_replicas("all_gather", held, position)
        if zero < 2 and not scenario.overlaps("dp_grad"):
            reducing = self._over_replicas("reduce_scatter" if zero else "all_reduce", held, position)
        return reducing, updating

    def _update_seconds(self, case: int, held: Held) -> float:
        beats = self._setting.workshop.beats.of(update_block(self._variants[case], held), "F")
        return sum(beat.seconds for beat in beats) * self._scenario.cluster.least_slowdown

    def _seconds_over_replicas(self, pattern: str, held: Held, position: int) -> float:
        grid = self._setting.grid
        return sum(
            self._seconds(pattern, grid.groups[group][None] + grid.offset(position), size)
            for group, size in shards_of(self._setting, pattern, held)
        )

    def _send_seconds(self, source: int, target: int) -> float:
        if source == target:
            return 0.0
        return self._seconds("send", self._across([source, target]), boundary_bytes(self._scenario))

    def _across(self, positions: list[int]) -> Ints:
        return self._setting.peers([self._setting.places[position] for position in positions])

    def _seconds(self, pattern: str, groups: Ints, size: float) -> float:
        return self._setting.wiring.collective(pattern, groups, size).seconds_for(size)
