"""From an order of actions to the engine's tasks: compute streams, sends and the update."""

from dataclasses import dataclass
from functools import cache

from sim.engine.program import Program, Task, Transfer
from sim.orders.action import Action, Pass, input_of, output_of, reader_of
from sim.schedule.agenda import UPDATE
from sim.schedule.contention import share_links
from sim.schedule.copies import copies_across_positions, sum_copies, sum_redundant_experts
from sim.schedule.costing import Costing, cost_step
from sim.schedule.data_parallel import DataParallel, Hooks
from sim.schedule.score import Score
from sim.schedule.setting import Setting
from sim.schedule.stream import Stream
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
    share_links(list(setting.wiring.channels.values()))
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
        self._position_of = setting.position_of
        self._sends_block = not setting.scenario.overlaps("pp")
        self._sends: dict[Pass, list[Task]] = {}
        self._links = cache(self._link)

    def add_actions(self, position: int) -> None:
        streams, parallel = self.streams[position :: self._pp], self._data_parallel[position]
        for action in self._setting.order[position]:
            self._receive_inputs(action, position, streams)
            if hooks := parallel.hooks.get(action):
                _play_with_hooks(action, hooks, streams, parallel)
            else:
                for stream in streams:
                    stream.play(action)
            self._send_outputs(action, position, streams)
        parallel.finish_gradients([stream.settled() for stream in streams])

    def _receive_inputs(self, action: Action, position: int, streams: list[Stream]) -> None:
        for each in action:
            needed = input_of(each, len(self._setting.stages))
            if needed and (source := self._position_of[needed]) != position:
                for stream, send in zip(streams, self._send(needed, source, position), strict=True):
                    stream.wait_for_stage(send)

    def _send_outputs(self, action: Action, position: int, streams: list[Stream]) -> None:
        for each in action:
            if (target := self._position_of.get(reader_of(each), position)) != position:
                for stream, send in zip(streams, self._send(output_of(each), position, target), strict=True):
                    send.after = (stream.tail,)
                    if self._sends_block:
                        stream.gates.append(send)

    def _send(self, output: Pass, source: int, target: int) -> list[Task]:
        """One task for each class of replicas, made by whichever end comes first."""
        if output in self._sends:
            return self._sends.pop(output)
        label, sends = (output,), []
        for channel, transfer, seconds in self._links(source, target):
            channel.carry("pp", transfer.bytes)
            sends.append(Task(label, (), transfer=transfer, seconds=seconds))
        self._sends[output] = sends
        self.tasks += sends
        return sends

    def _link(self, source: int, target: int) -> list[tuple[Channel, Transfer, float]]:
        setting, size = self._setting, boundary_bytes(self._scenario)
        drag = 0.0 if self._sends_block else setting.wiring.compute_share("send")
        links = []
        for ends in zip(setting.places[source :: self._pp], setting.places[target :: self._pp], strict=True):
            transfer = Transfer("pipeline.send", "pp", (ends[0].index, ends[1].index), drag)
            links.append(setting.wiring.sized("send", setting.peers(ends), size, transfer, None))
        return links

    def add_update(self) -> None:
        setting = self._setting
        for stream in self.streams:
            stream.gates += filter(None, [self._data_parallel[stream.place.position].last])
            if task := sum_redundant_experts(setting, stream.place, stream.settled()):
                self.tasks.append(task)
                stream.gates.append(task)
        for copies in copies_across_positions(setting, self._scenario):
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
            stream.play(UPDATE)
        for position, parallel in enumerate(self._data_parallel):
            parallel.after_update([stream.tail for stream in self.streams[position :: self._pp]])


def _play_with_hooks(action: Action, hooks: Hooks, streams: list[Stream], parallel: DataParallel) -> None:
    """Stop before each piece that needs a bucket's weights, or that follows the last of its gradients."""
    edges = sorted({0, hooks.width, *hooks.needs, *hooks.completes})
    for first, stop in zip(edges, [*edges[1:], None], strict=True):
        tails = [stream.tail for stream in streams]
        # The next bucket's gather goes ahead of the last one's reduction, as in FSDP.
        gates = parallel.gather(hooks.needs[first], tails) if first in hooks.needs else []
        for held in hooks.completes.get(first, ()):
            gates += parallel.reduce(held, tails)
        for stream in streams:
            stream.gates += gates
            if stop:
                stream.play(action, first, stop)
