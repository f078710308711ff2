"""A layer, the embedding or the head: its operators in order, with recomputation applied."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from sim.workload.kernel import Kernel
from sim.workload.operator import Collective, Operator, Step, kernels_of


class Bytes(NamedTuple):
    """A size that grows with the rows that a rank's experts receive."""

    fixed: float = 0.0
    per_row: float = 0.0


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    forward: tuple[Step, ...]
    backward: tuple[Step, ...]  # with recomputation and weight gradients
    saved: Bytes  # from its forward to its backward pass
    recomputed: Bytes  # during its backward pass
    working: Bytes  # the most that one operator holds for a moment
    logits: float
    parameters: float  # on one rank
    expert_parameters: float  # of one expert, on one rank

    @property
    def input_gradient(self) -> tuple[Step, ...]:
        return tuple(
            replace(step, beside=_without_weight_gradients(step.beside))
            if isinstance(step, Collective)
            else step
            for step in self.backward
            if not (isinstance(step, Kernel) and step.weight_gradient)
        )

    @property
    def weight_gradient(self) -> tuple[Step, ...]:
        return tuple(kernel for kernel in kernels_of(self.backward) if kernel.weight_gradient)


def assemble(name: str, spans: list[list[Operator]], redone: Iterable[str] = ()) -> Block:
    """Within each span, the operators of `redone` modules run again before its backward pass."""
    modules = set(redone)
    operators = [operator for span in spans for operator in span]
    again = [operator for operator in operators if modules.intersection(operator.modules)]
    backward: list[Step] = []
    for span in reversed(spans):
        for operator in span:
            if redone_by := modules.intersection(operator.modules):
                by_itself = operator.alone if redone_by == {"shared_experts"} else None
                backward += map(_as_recomputation, by_itself or operator.forward)
        backward += (step for operator in reversed(span) for step in operator.backward)
    logits = sum(operator.saved for operator in operators if operator.name == "loss")
    everything, dropped = _saved(operators), _saved(again)
    dense, routed = _dense_and_routed(operators)
    return Block(
        name,
        forward=tuple(step for operator in operators for step in operator.forward),
        backward=tuple(backward),
        saved=Bytes(everything.fixed - dropped.fixed - logits, everything.per_row - dropped.per_row),
        recomputed=dropped,
        working=Bytes(_most_working(dense), _most_working(routed)),
        logits=logits,
        parameters=sum(operator.parameters for operator in dense),
        expert_parameters=sum(operator.parameters for operator in routed),
    )


def _dense_and_routed(operators: list[Operator]) -> tuple[list[Operator], list[Operator]]:
    return [op for op in operators if not op.per_expert], [op for op in operators if op.per_expert]


def _saved(operators: list[Operator]) -> Bytes:
    dense, routed = _dense_and_routed(operators)
    return Bytes(sum(operator.saved for operator in dense), sum(operator.saved for operator in routed))


def _most_working(operators: list[Operator]) -> float:
    return max((operator.working for operator in operators), default=0.0)


def _without_weight_gradients(kernels: tuple[Kernel, ...]) -> tuple[Kernel, ...]:
    return tuple(kernel for kernel in kernels if not kernel.weight_gradient)


def _as_recomputation(step: Step) -> Step:
    if isinstance(step, Collective):
        return replace(step, beside=tuple(replace(kernel, phase="recompute") for kernel in step.beside))
    return replace(step, phase="recompute") if isinstance(step, Kernel) else step
