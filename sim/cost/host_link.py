"""Copies to and from the host, as the engine's tasks. Each direction takes one at a time."""

from sim.cost.communicators import MEMORY_BOUND_SHARE
from sim.cost.streams import ComputeStream
from sim.engine.tasks import Task, Transfer
from sim.pipeline.actions import Action
from sim.spec.scenario import Scenario


class HostLink:
    """Appends one rank group's copies to `tasks`."""

    def __init__(self, scenario: Scenario, stream: ComputeStream, tasks: list[Task]) -> None:
        self._scenario, self._stream, self._tasks = scenario, stream, tasks
        self._last: dict[str, Task] = {}  # in each direction
        self._copies: dict[tuple[object, ...], Task] = {}  # by direction, stage, micro-batch and block
        self._transfers: dict[tuple[str, float], Transfer] = {}

    def add(self, action: Action) -> None:
        """Issue a copy or the host's update, or make the compute stream wait for a copy."""
        kind, stream, device = action.kind.removeprefix("WAIT_"), self._stream, self._scenario.cluster.device
        tensors = action.stage, action.micro_batch, action.bucket
        if kind != action.kind:
            stream.waits.append(self._copies[kind, *tensors])
            return
        earlier = self._last.get(kind), self._copies.get(("OFFLOAD", *tensors))
        task = Task(action, [stream.tail, *stream.waits, *filter(None, earlier)])
        rate = device.host_memory_bandwidth if kind == "HOST_OPTIMIZER" else device.host_bandwidth
        assert rate
        if (kind, action.bytes) not in self._transfers:
            hbm = MEMORY_BOUND_SHARE * min(1.0, rate / device.memory_bandwidth)
            contention = 0.0 if action.blocking or self._scenario.software.exact else hbm
            self._transfers[kind, action.bytes] = Transfer(
                kind.lower(), "host", (stream.group.index,), contention, bytes=action.bytes
            )
        task.transfer, task.seconds = self._transfers[kind, action.bytes], action.bytes / rate
        self._last[kind] = self._copies[kind, *tensors] = task
        self._tasks.append(task)
        stream.waits += [task] * action.blocking
