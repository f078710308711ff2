"""The optimizer's update, and how a rank's parameters are sharded for it."""

from collections.abc import Iterable
from typing import NamedTuple

from sim.spec.scenario import Scenario
from sim.workload.block import Block, assemble
from sim.workload.kernel import Kernel
from sim.workload.operator import Operator
from sim.workload.primitives import CAST_BYTES, FP32, Primitives

UPDATE_FLOPS = 12  # for each parameter
PARAMETERS_PER_LAUNCH = 20e6  # a multi-tensor kernel takes 320 chunks of 65,536


class Held(NamedTuple):
    """Parameters on one rank. Dense ones shard over dp x cp, experts over their own group."""

    dense: float
    expert: float

    @property
    def total(self) -> float:
        return self.dense + self.expert

    def after_sharding(self, scenario: Scenario, from_zero_stage: int) -> float:
        if scenario.layout.zero < from_zero_stage:
            return self.total
        return self.dense / (scenario.dp * scenario.layout.cp) + self.expert / scenario.expert_dp


def held_by(scenario: Scenario, blocks: Iterable[Block]) -> Held:
    blocks = list(blocks)
    experts = sum(block.expert_parameters for block in blocks) * scenario.local_experts
    return Held(sum(block.parameters for block in blocks), experts)


def update_kernels(scenario: Scenario, held: Held) -> tuple[Kernel, ...]:
    """Every parameter is touched, whether or not a token chose its expert."""
    training, ops = scenario.training, Primitives(scenario)
    owned, gradient = held.after_sharding(scenario, 1), training.gradient_bytes
    launches = 1 + owned // PARAMETERS_PER_LAUNCH
    # A 16-bit weight is only written, from its master copy; an fp32 one is read as well.
    weight = 2 * FP32 if training.precision == "fp32" else training.element_bytes
    moved = owned * (gradient + 2 * training.optimizer_bytes + weight)
    # Besides the update: the gradient's norm, its scaling, the copy from the master, and clearing it.
    passes = {"clear": held.after_sharding(scenario, 2) * gradient}
    if scenario.software.clip_gradients:
        passes["clip"] = 3 * owned * gradient
    if training.precision == "fp16":
        passes["unscale"] = 2 * owned * gradient
    if training.precision == "fp8":
        passes["cast"] = held.total * CAST_BYTES
    reread_master = 0 if training.precision == "fp32" else FP32 * owned
    update = ops.sweep(
        "optimizer.update", "optimizer", moved, "optimizer", extra=reread_master,
        vector_flops=UPDATE_FLOPS * owned, launches=launches,
    )  # fmt: skip
    return update, *(
        Kernel(f"optimizer.{name}", "optimizer", 0.0, extra_bytes=extra, launches=launches, phase="optimizer")
        for name, extra in passes.items()
    )


def update_block(scenario: Scenario, held: Held) -> Block:
    return assemble("optimizer", [[Operator("optimizer", update_kernels(scenario, held))]])
