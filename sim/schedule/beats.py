"""A block's steps, costed and cut at each collective into beats."""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from sim.hardware.expert_cost import ExpertCost
from sim.hardware.pace import host_pace, paced_device
from sim.hardware.roofline import fixed_time, kernel_time
from sim.orders.action import Kind
from sim.spec.scenario import Scenario
from sim.workload.block import Block
from sim.workload.kernel import Kernel
from sim.workload.operator import Collective, Step


class Timed(NamedTuple):
    kernel: Kernel
    share: float  # of the kernel; the rest is in a neighbouring beat
    seconds: float  # for this share; of a per-expert kernel, only what does not depend on rows


@dataclass(eq=False)
class Beat:
    """Kernels back to back, a collective, or both at once."""

    kernels: list[Timed] = field(default_factory=list)
    collective: Collective | None = None
    seconds: float = 0.0
    recompute_seconds: float = 0.0
    expert_costs: list[tuple[ExpertCost, bool]] = field(default_factory=list)  # with: is it recomputation?
    trailing: bool = False  # weight gradients, which no exchange has to wait for
    after_sync: bool = False
    launching: float = 0.0  # the host's time for all its launches
    host_lead: float = 0.0  # how far ahead the host must be for the device never to wait
    nominal: float = 0.0  # the device's time with even loads


def is_exchange(collective: Collective | None) -> bool:
    return collective is not None and collective.traffic == "ep"


class BeatMaker:
    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._device, self._software = paced_device(scenario.cluster), scenario.software
        self._host_pace = host_pace(scenario)
        self._expert_costs: dict[tuple[str, ...], ExpertCost] = {}
        self._seconds: dict[tuple[object, ...], float] = {}
        self.of = cache(self._beats)

    def _beats(self, block: Block, kind: Kind, defer_weights: bool = False) -> list[Beat]:
        steps = self._steps(block, kind)
        beats, deferred = [Beat()], Beat(trailing=True)
        for step in steps:
            if isinstance(step, Kernel):
                self._add(deferred if defer_weights and step.weight_gradient else beats[-1], step, 1.0)
            elif isinstance(step, Collective):
                if is_exchange(step):
                    beats.insert(len(beats) - 1, deferred)
                    deferred = Beat(trailing=True)
                self._add_collective(beats, step)
            else:
                beats.append(Beat(after_sync=True))
        kept = [beat for beat in (*beats, deferred) if beat.kernels or beat.collective]
        for beat in kept:
            self._attach_expert_costs(beat)
        return kept

    @staticmethod
    def _steps(block: Block, kind: Kind) -> tuple[Step, ...]:
        if kind in "FB":
            return block.forward if kind == "F" else block.backward
        return block.input_gradient if kind == "I" else block.weight_gradient

    def _add_collective(self, beats: list[Beat], collective: Collective) -> None:
        before, during, after = beats[-1], Beat(collective=collective), Beat()
        # A gather feeds its product, whose first slice is local; a reduction waits for its first slice.
        alone = before if collective.pattern in ("reduce_scatter", "all_reduce") else after
        for kernel in collective.beside:
            self._add(during, kernel, collective.beside_share)
            if collective.beside_share < 1:
                self._add(alone, kernel, 1 - collective.beside_share)
        costs = self._software.costs
        # HybridEP works out its sizes and order on the device, so the host sees a plain collective.
        on_host = is_exchange(collective) and self._software.dispatcher != "hybridep"
        launch = costs.dispatch_launch_time if on_host else costs.collective_launch_time
        launch = self._host_time(collective.graphable, launch)
        self._launch(before if before.kernels else during, launch, 0.0)
        during.after_sync = before.after_sync and not before.kernels
        beats += [during, after]

    def _add(self, beat: Beat, kernel: Kernel, share: float) -> None:
        scenario, costs = self._scenario, self._software.costs
        seconds = nominal = fixed_time(kernel, self._device, self._software)
        with_its_product = kernel.family == "cast" and "cast" in self._software.fused  # in the same call
        launching = 0.0 if with_its_product else kernel.launches * costs.launch_time
        if kernel.per_expert:
            rows = scenario.local_rows / scenario.local_experts
            nominal += scenario.local_experts * self._kernel_seconds(kernel.for_rows(rows))
            if kernel.shape and self._software.grouped_gemm:
                launching += scenario.local_experts * costs.expert_launch_time
        else:
            seconds = nominal = seconds + self._kernel_seconds(kernel)
        beat.kernels.append(Timed(kernel, share, seconds * share))
        beat.seconds += seconds * share
        if kernel.phase == "recompute":
            beat.recompute_seconds += seconds * share
        self._launch(beat, self._host_time(kernel.graphable, launching) * share, nominal * share)

    def _kernel_seconds(self, kernel: Kernel) -> float:
        key = (kernel.shape, kernel.bytes, kernel.extra_bytes, kernel.vector_flops)
        if key not in self._seconds:
            self._seconds[key] = float(kernel_time(kernel, self._device, self._software))
        return self._seconds[key]

    @staticmethod
    def _launch(beat: Beat, host: float, device: float) -> None:
        beat.launching += host
        beat.host_lead = max(beat.host_lead, beat.launching - beat.nominal)
        beat.nominal += device

    def _host_time(self, graphable: bool, seconds: float) -> float:
        graphs = self._software.cuda_graphs
        if self._software.exact or graphs == "full" or (graphs == "partial" and graphable):
            return 0.0
        return seconds * self._host_pace

    def _attach_expert_costs(self, beat: Beat) -> None:
        for again in (False, True):
            kernels = [
                t.kernel
                for t in beat.kernels
                if t.kernel.per_expert and (t.kernel.phase == "recompute") == again
            ]
            if kernels:
                # A recomputed forward is looked up in the forward's table.
                key = tuple(kernel.name + ("'" if kernel.phase == "backward" else "") for kernel in kernels)
                cost = self._expert_costs.setdefault(key, ExpertCost(tuple(kernels), self._scenario))
                beat.expert_costs.append((cost, again))
