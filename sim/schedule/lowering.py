"""From an order of actions to the engine's tasks: compute streams, exchanges, sends and the update."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from sim.engine.program import Program, Task, Transfer
from sim.schedule.action import Action, Pass, input_of, output_of
from sim.schedule.copies import copies_across_positions, sum_copies, sum_redundant_experts
from sim.schedule.costing import Costing, cost_step
from sim.schedule.data_parallel import DataParallel, Hooks
from sim.schedule.score import Score
from sim.schedule.setting import UPDATE, Setting
from sim.schedule.stream import Stream
from sim.schedule.templates import Cue
from sim.schedule.wiring import Channel
from sim.workload.stages import boundary_bytes


@dataclass(frozen=True)
class Plan:
    setting: Setting
    costing: Costing
    program: Program
    streams: list[Stream]


def lower(setting: Setting) -> Plan:
    costing = cost_step(setting)
    lowering = _Lowering(setting, costing.scores)
    for position in range(setting.scenario.layout.pp):
        lowering.add_actions(position)
    lowering.add_update()
    setting.wiring.share_links()
    program = Program([score.pieces for score in costing.scores], lowering.tasks)
    return Plan(setting, costing, program, lowering.streams)


class _Lowering:
    def __init__(self, setting: Setting, scores: list[Score]) -> None:
        self._setting, self._scenario = setting, setting.scenario
        self._pp = setting.scenario.layout.pp
        self.tasks = [Task("start", [])]
        self.streams = [
            Stream(p, score, self.tasks[0], self.tasks)
            for p, score in zip(setting.places, scores, strict=True)
        ]
        self._data_parallel = [DataParallel(setting, position, self.tasks) for position in range(self._pp)]
        self._position_of = {
            output_of(each): position
            for position, actions in enumerate(setting.order)
            for action in actions
            for each in action
        }
        self._sends: dict[Pass, list[Task]] = {}
        self._links = cache(self._link)
        self._sent: dict[tuple[int, int], int] = {}
        self._channels: dict[tuple[int, int], list[Channel]] = {}

    def add_actions(self, position: int) -> None:
        streams, parallel = self.streams[position :: self._pp], self._data_parallel[position]
        stages, blocking = len(self._setting.stages), not self._scenario.overlaps("pp")
        for action in self._setting.order[position]:
            for each in action:
                if (needed := input_of(each, stages)) and (source := self._position_of[needed]) != position:
                    for stream, send in zip(streams, self._send(needed, source, position), strict=True):
                        stream.wait_for_stage(send)
            self._add_action(action, streams, parallel)
            for each in action:
                onward = Pass(each.stage + (1 if each.kind == "F" else -1), *output_of(each)[1:])
                if each.kind != "W" and (target := self._position_of.get(onward, position)) != position:
                    for stream, send in zip(
                        streams, self._send(output_of(each), position, target), strict=True
                    ):
                        send.after = (stream.tail,)
                        if blocking:
                            stream.gates.append(send)
        parallel.finish_gradients([stream.settled() for stream in streams])

    def _add_action(self, action: Action, streams: list[Stream], parallel: DataParallel) -> None:
        cues = [stream.begin(action) for stream in streams][-1]
        if (hooks := parallel.hooks.get(action)) is None:
            for stream in streams:
                stream.play(cues)
        else:
            self._add_hooked_action(cues, hooks, streams, parallel)

    @staticmethod
    def _add_hooked_action(
        cues: list[Cue], hooks: Hooks, streams: list[Stream], parallel: DataParallel
    ) -> None:
        """Stop at each cue that needs a bucket's weights, and after each that completes its gradients."""
        edges = sorted({0, len(cues), *hooks.needs, *(cue + 1 for cue in hooks.completes)})
        for first, stop in zip(edges, [*edges[1:], None], strict=True):
            tails = [stream.tail for stream in streams]
            # The next bucket's gather goes ahead of the last one's reduction, as in FSDP.
            gates = parallel.gather(hooks.needs[first], tails) if first in hooks.needs else []
            for held in hooks.completes.get(first - 1, ()):
                gates += parallel.reduce(held, tails)
            for stream in streams:
                stream.gates += gates
                if stop is not None:
                    stream.play(cues[first:stop])

    def _send(self, output: Pass, source: int, target: int) -> list[Task]:
        """One task for each class of replicas, made by whichever end comes first."""
        if output in self._sends:
            return self._sends.pop(output)
        label = (output,)
        self._sends[output] = sends = [
            Task(label, (), transfer=transfer, seconds=seconds)
            for transfer, seconds in self._links(source, target)
        ]
        self._sent[source, target] = self._sent.get((source, target), 0) + 1
        self.tasks += sends
        return sends

    def _link(self, source: int, target: int) -> list[tuple[Transfer, float]]:
        setting, size = self._setting, boundary_bytes(self._scenario)
        drag = setting.wiring.compute_share("send") if self._scenario.overlaps("pp") else 0.0
        links = []
        for ends in zip(setting.places[source :: self._pp], setting.places[target :: self._pp], strict=True):
            groups = np.stack([setting.ranks(place) for place in ends], axis=-1)
            transfer = Transfer("pipeline.send", "pp", (ends[0].index, ends[1].index), drag)
            channel, transfer, seconds = setting.wiring.sized("send", groups, size, transfer, None)
            self._channels.setdefault((source, target), []).append(channel)
            links.append((transfer, seconds))
        return links

    def add_update(self) -> None:
        setting = self._setting
        for ends, count in self._sent.items():
            for channel in self._channels[ends]:
                channel.carry("pp", count * boundary_bytes(self._scenario))
        for stream in self.streams:
            stream.gates += filter(None, [self._data_parallel[stream.place.position].last])
            if task := sum_redundant_experts(setting, stream.place, stream.settled()):
                self.tasks.append(task)
                stream.gates.append(task)
        for copies in copies_across_positions(setting):
            for first in range(0, len(self.streams), self._pp):
                streams = [self.streams[first + position] for position in copies.positions]
                task = sum_copies(setting, copies, [s.place for s in streams], [s.settled() for s in streams])
                self.tasks.append(task)
                for stream in streams:
                    stream.wait_for_stage(task)
        if self._scenario.software.clip_gradients and self._pp > 1:
            self.tasks.append(norm := Task("gradient norm", [stream.settled() for stream in self.streams]))
            for stream in self.streams:
                stream.wait_for_stage(norm)
        for stream in self.streams:
            stream.play(stream.begin(UPDATE))
        for position, parallel in enumerate(self._data_parallel):
            parallel.after_update([stream.tail for stream in self.streams[position :: self._pp]])
