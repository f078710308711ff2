"""Allocated bytes along each position's actions: a forward allocates, and its last gradient frees."""

from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from sim.schedule.costing import StageRows
from sim.schedule.setting import Setting
from sim.spec.arrays import Floats
from sim.spec.scenario import Scenario
from sim.workload.block import Block
from sim.workload.optimizer import Held, held_by


class Footprint(NamedTuple):
    weights: float
    gradients: float
    optimizer: float
    activations: float = 0.0
    buffers: float = 0.0


@dataclass(frozen=True)
class Usage:
    """Of one cohort's fullest rank."""

    peak: Footprint
    seat: int
    during: Floats  # [action]: the most while it runs
    after: Floats  # [action]


class _StageBytes(NamedTuple):
    """For one micro-batch; the second of each pair is for each expert row."""

    saved: tuple[float, float]
    layer: float  # the most that one block saves
    logits: float
    recomputed: tuple[float, float]  # at the backward pass's fullest moment, less what is freed by then
    working: tuple[float, float]


def resident(scenario: Scenario, held: Held, blocks: list[Block]) -> Footprint:
    """What stays all step, and room for whole layers' weights and gradients."""
    training, layout = scenario.training, scenario.layout
    layers = sorted((held_by(scenario, [block]).total for block in blocks if layout.zero > 1), reverse=True)
    # Autograd holds one layer's gradients in the weights' own type, before they are added to the step's.
    one_layer = max((block.parameters + block.expert_parameters for block in blocks), default=0.0)
    buffers = 0.0 if scenario.software.exact or layout.zero > 1 else one_layer * training.element_bytes
    if held.after_sharding(scenario, 2) < held.total:
        buffers += sum(layers[: layers_unreduced(scenario)]) * training.gradient_bytes
    if held.after_sharding(scenario, 3) < held.total:
        buffers += sum(layers[: layers_gathered(scenario)]) * training.element_bytes
    return Footprint(
        held.after_sharding(scenario, 3) * training.element_bytes,
        held.after_sharding(scenario, 2) * training.gradient_bytes,
        held.after_sharding(scenario, 1) * training.optimizer_bytes,
        buffers=buffers,
    )


def layers_unreduced(scenario: Scenario) -> int:
    """Whose whole gradients are held at once, from ZeRO-2 on."""
    return 2 if scenario.overlaps("dp_grad") else 1


def layers_gathered(scenario: Scenario) -> int:
    """Whose whole weights are held at once, under ZeRO-3."""
    return 1 + scenario.layout.prefetch_layers if scenario.overlaps("dp_param") else 1


def reserved(scenario: Scenario, allocated: float) -> float:
    """With the runtime's own memory and fragmentation."""
    costs = scenario.software.costs
    return (
        allocated if scenario.software.exact else allocated * (1 + costs.fragmentation) + costs.runtime_memory
    )


def room(scenario: Scenario) -> float:
    """The most that a device can allocate."""
    capacity, costs = scenario.cluster.device.memory, scenario.software.costs
    return (
        capacity if scenario.software.exact else (capacity - costs.runtime_memory) / (1 + costs.fragmentation)
    )


class Allocator:
    """One position's order as arrays, so that each cohort adds only its own expert rows."""

    def __init__(self, setting: Setting, position: int) -> None:
        scenario, agenda = setting.scenario, setting.agenda(position)
        self.resident = resident(scenario, setting.held(position), setting.blocks_at(position))
        self._bytes = {
            stage: _stage_bytes(setting.blocks(stage), scenario.local_rows) for stage in agenda.stages
        }
        # A woven pair frees a layer for each that it allocates, so it holds one layer more, not a chunk.
        weaves = {form: setting.weaves(form) for form in agenda.micro_batches}
        woven, sizes = [weaves[form] for form in agenda.forms], [len(action) for action in agenda.actions]
        ordered = (
            action[::-1] if weave else action for action, weave in zip(agenda.actions, woven, strict=True)
        )
        self._stage, kinds, self._batch = map(np.array, zip(*chain.from_iterable(ordered), strict=True))
        self._weaves = np.repeat(woven, sizes)
        self._allocates, self._frees = kinds == "F", (kinds == "B") | (kinds == "W")
        self._recomputes = (kinds == "B") | (kinds == "I")
        self._action_starts = np.cumsum([0, *sizes[:-1]])

    def usage(self, rows: dict[int, StageRows]) -> Usage:
        seats = max((each.total.shape[1] for each in rows.values()), default=1)
        saved, logits, recomputed, working = np.zeros((4, len(self._stage), seats))
        for stage, sizes in self._bytes.items():
            mine = self._stage == stage
            total, most = (
                (each[self._batch[mine] % len(each)] for each in rows[stage]) if stage in rows else (0, 0)
            )
            saved[mine], logits[mine] = sizes.saved[0] + np.float64(sizes.saved[1]) * total, sizes.logits
            recomputed[mine] = sizes.recomputed[0] + np.float64(sizes.recomputed[1]) * most
            recomputed[mine] += self._weaves[mine, None] * (sizes.layer + np.float64(sizes.saved[1]) * most)
            working[mine] = sizes.working[0] + np.float64(sizes.working[1]) * most
        change, freed = (self._allocates * 1.0 - self._frees)[:, None], self._frees[:, None]
        saved_after, logits_after = np.cumsum(saved * change, axis=0), np.cumsum(logits * change, axis=0)
        activations = saved_after + saved * freed + recomputed * self._recomputes[:, None]
        buffers = logits_after + logits * freed + working * self._recomputes[:, None]
        during = activations + buffers
        moment, seat = np.unravel_index(during.argmax(), during.shape)
        base = self.resident
        peak = base._replace(
            activations=float(activations[moment, seat]), buffers=base.buffers + float(buffers[moment, seat])
        )
        after = (saved_after + logits_after)[np.append(self._action_starts[1:], len(during)) - 1, seat]
        return Usage(
            peak,
            int(seat),
            sum(base) + np.maximum.reduceat(during[:, seat], self._action_starts),
            sum(base) + after,
        )


def _stage_bytes(blocks: tuple[Block, ...], usual_rows: float) -> _StageBytes:
    """The backward pass frees block after block; find the one at which memory is fullest."""
    fullest, recomputed, working = -np.inf, (0.0, 0.0), (0.0, 0.0)
    freed = freed_logits = freed_rows = 0.0
    for block in reversed(blocks):
        here = (block.recomputed.fixed - freed - freed_rows * usual_rows, block.recomputed.per_row)
        brief = (block.working.fixed - freed_logits, block.working.per_row)
        if (level := here[0] + brief[0] + usual_rows * (here[1] + brief[1])) > fullest:
            fullest, recomputed, working = level, here, brief
        freed, freed_rows = freed + block.saved.fixed, freed_rows + block.saved.per_row
        freed_logits += block.logits
    per_row = max((block.saved.per_row for block in blocks), default=0.0)
    layer = max((block.saved.fixed for block in blocks), default=0.0)
    return _StageBytes((freed, per_row), layer, freed_logits, recomputed, working)
