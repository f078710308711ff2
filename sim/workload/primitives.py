"""The operators that every layer is built from: matrix products and passes over memory."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sim.spec.model import Model
from sim.spec.scenario import Scenario
from sim.spec.training import DTYPE_BYTES
from sim.workload.kernel import Gemm, Kernel, Phase
from sim.workload.operator import Collective, Operator, Pattern, Step

# Without its fusion an operator makes this many times the traffic, in this many launches.
UNFUSED = {
    "norm": (7.0, 7),
    "activation": (1.7, 2),
    "rope": (5.0, 10),
    "softmax": (4.0, 4),
    "residual": (1.0, 1),
    "router": (4.0, 5),
    "permute": (2.0, 3),
    "cast": (2.0, 3),
    "loss": (4.5, 3),
    "optimizer": (3.0, 8),
}
CAST_BYTES = 4  # read 16 bits, write 8 bits and their transpose
FP32 = DTYPE_BYTES["fp32"]

_Passes = tuple[tuple[Step, ...], tuple[Step, ...]]  # forward and backward


class _Products(NamedTuple):
    """The kernels of a linear layer."""

    forward: Kernel
    dgrad: Kernel
    wgrad: tuple[Kernel, ...]


def norm_vectors(model: Model) -> int:
    """A scale and, in a LayerNorm, a shift."""
    return 2 if model.norm == "layer" else 1


@dataclass(frozen=True)
class Primitives:
    scenario: Scenario
    per_expert: bool = False  # sizes are then for one row of one expert
    modules: tuple[str, ...] = ()

    def within(self, *modules: str) -> "Primitives":
        return Primitives(self.scenario, self.per_expert, self.modules + modules)

    @property
    def element(self) -> int:
        return self.scenario.training.element_bytes

    @property
    def operand(self) -> int:
        """Bytes in an element that only a matrix product reads."""
        return DTYPE_BYTES[self.scenario.training.precision]

    @property
    def tokens(self) -> int:
        """Inside a TP block, where a rank sees all the tokens of its part of the context."""
        return self.scenario.local_tokens * self.scenario.layout.sequence_shards

    def operator(
        self,
        name: str,
        forward: tuple[Step, ...] = (),
        backward: tuple[Step, ...] = (),
        *,
        saved: float = 0.0,
        working: float = 0.0,
        parameters: float = 0.0,
    ) -> Operator:
        return Operator(name, forward, backward, saved, working, parameters, self.per_expert, self.modules)

    def sweep(
        self,
        name: str,
        family: str,
        moved: float,
        phase: Phase = "forward",
        *,
        extra: float = 0.0,
        vector_flops: float = 0.0,
        launches: float = 1,
    ) -> Kernel:
        """A kernel with no matrix product. Its family says which fusion it depends on."""
        if family in UNFUSED and family not in self.scenario.software.fused:
            traffic, more_launches = UNFUSED[family]
            extra, launches = (moved + extra) * traffic - moved, launches * more_launches
        return Kernel(
            name,
            family,
            moved,
            vector_flops=vector_flops,
            extra_bytes=extra,
            launches=launches,
            phase=phase,
            per_expert=self.per_expert,
            graphable=self._static,
        )

    def elementwise(
        self,
        name: str,
        family: str,
        elements: float,
        passes: tuple[float, float],
        *,
        flops: float = 4,
        launches: tuple[float, float] = (1, 1),
        saved: float = 0.0,
        parameters: float = 0.0,
    ) -> Operator:
        """`passes`: how often that many elements are read or written, forward and backward."""
        size = elements * self.element
        work = elements * flops
        forward = self.sweep(name, family, size * passes[0], vector_flops=work, launches=launches[0])
        backward = self.sweep(
            name, family, size * passes[1], "backward", vector_flops=2 * work, launches=launches[1]
        )
        return self.operator(name, (forward,), (backward,), saved=saved, parameters=parameters)

    def norm(self, name: str, rows: float, width: int, kept_bytes: float) -> Operator:
        """`kept_bytes`: for each element of its output, by the operators that read it."""
        elements = rows * width
        return self.elementwise(
            name,
            "norm",
            elements,
            (2, 3),
            launches=(1, 2),
            saved=elements * kept_bytes,
            parameters=norm_vectors(self.scenario.model) * width,
        )

    def linear(
        self,
        name: str,
        family: str,
        rows: float,
        inputs: float,
        outputs: float,
        *,
        split: Literal["column", "row", None] = None,
        bias: bool = False,
        saved: float = 0.0,
        high_precision: bool = False,
    ) -> Operator:
        """[rows, inputs] x [inputs, outputs] in this rank's sizes; `split` adds TP's collectives."""
        training = self.scenario.training
        dtype = training.activation_dtype if high_precision else training.precision
        products = _Products(
            self._product(name, family, rows, inputs, outputs, dtype, "forward"),
            self._product(f"{name}.dgrad", family, rows, outputs, inputs, dtype, "backward"),
            self._weight_gradient(f"{name}.wgrad", family, rows, inputs, outputs, dtype),
        )
        if split == "column":
            ahead, back = self._column_parallel(name, products, rows * inputs, dtype)
        elif split == "row":
            ahead, back = self._row_parallel(name, products, rows * outputs, dtype)
        else:
            ahead, back = (products.forward,), (products.dgrad, *products.wgrad)
        if dtype == "fp8":
            shards = self.scenario.layout.sequence_shards  # a gathered tensor is cast before it travels
            cast_in = rows * inputs * CAST_BYTES / (shards if split == "column" else 1)
            cast_out = rows * outputs * CAST_BYTES / (shards if split == "row" else 1)
            ahead = (self.sweep(f"{name}.cast", "cast", 0.0, extra=cast_in), *ahead)
            back = (self.sweep(f"{name}.cast", "cast", 0.0, "backward", extra=cast_out), *back)
        working = rows * (inputs + outputs) * self.element
        parameters = (inputs + 1 if bias else inputs) * outputs
        return self.operator(name, ahead, back, saved=saved, working=working, parameters=parameters)

    def tp_collective(
        self,
        name: str,
        pattern: Pattern,
        size: float,
        kernels: tuple[Kernel, ...] = (),
        *,
        independent: bool = False,
    ) -> tuple[Step, ...]:
        """A TP collective with the kernels that it feeds, or is fed by, or is `independent` of."""
        scenario, tp = self.scenario, self.scenario.layout.tp
        if tp == 1:
            return kernels
        collective = Collective(f"{name}.{pattern}", "tp", pattern, "tp", size)
        if kernels and independent and (scenario.overlaps("tp") or scenario.software.async_tp_gradient):
            return (replace(collective, beside=kernels),)
        if kernels and scenario.overlaps("tp"):
            # A dependent product goes in tp slices, of which one has nothing to run beside.
            sliced = tuple(_in_slices(kernel, tp) for kernel in kernels)
            return (replace(collective, beside=sliced, beside_share=1 - 1 / tp),)
        return (collective, *kernels) if independent or pattern == "all_gather" else (*kernels, collective)

    def _column_parallel(self, name: str, products: _Products, elements: float, dtype: str) -> _Passes:
        forward, dgrad, wgrad = products
        reduced, gathered = elements * self.element, elements * DTYPE_BYTES[dtype]
        if not self.scenario.layout.sequence_parallel:
            summed = self.tp_collective(name, "all_reduce", reduced, wgrad, independent=True)
            return (forward,), (dgrad, *summed)
        # Only this rank's slice of the input was kept, so the backward pass gathers it again.
        backward = (
            *self.tp_collective(name, "all_gather", gathered, (dgrad,), independent=True),
            *self.tp_collective(name, "reduce_scatter", reduced, wgrad, independent=True),
        )
        return self.tp_collective(name, "all_gather", gathered, (forward,)), backward

    def _row_parallel(self, name: str, products: _Products, elements: float, dtype: str) -> _Passes:
        forward, dgrad, wgrad = products
        reduced, gathered = elements * self.element, elements * DTYPE_BYTES[dtype]
        if not self.scenario.layout.sequence_parallel:
            return self.tp_collective(name, "all_reduce", reduced, (forward,)), (dgrad, *wgrad)
        backward = (*self.tp_collective(name, "all_gather", gathered, (dgrad,)), *wgrad)
        return self.tp_collective(name, "reduce_scatter", reduced, (forward,)), backward

    @property
    def _static(self) -> bool:
        return not self.per_expert or self.scenario.routing.pad

    @property
    def _group(self) -> int:
        grouped = self.per_expert and self.scenario.software.grouped_gemm
        return self.scenario.local_experts if grouped else 1

    def _gemm(self, name: str, family: str, shape: Gemm, row_bytes: float, phase: Phase) -> Kernel:
        launches = self.scenario.local_experts // self._group if self.per_expert else 1
        return Kernel(
            name,
            family,
            row_bytes,
            flops=2 * shape.m * shape.n * shape.k,
            shape=shape,
            launches=launches,
            phase=phase,
            per_expert=self.per_expert,
            graphable=self._static,
        )

    def _product(
        self, name: str, family: str, rows: float, inputs: float, outputs: float, dtype: str, phase: Phase
    ) -> Kernel:
        operand = DTYPE_BYTES[dtype]
        shape = Gemm(1, outputs, inputs, dtype, group=self._group)
        kernel = self._gemm(name, family, shape, inputs * operand + outputs * self.element, phase)
        return self._sized(replace(kernel, weight_bytes=inputs * outputs * operand), rows)

    def _weight_gradient(
        self, name: str, family: str, rows: float, inputs: float, outputs: float, dtype: str
    ) -> tuple[Kernel, ...]:
        """The product, and its sum into the step's gradient: in its epilogue, or in a kernel of its own."""
        written = inputs * outputs * self.element
        summed = inputs * outputs * 2 * self.scenario.training.gradient_bytes
        fused = "accumulation" in self.scenario.software.fused
        shape = Gemm(outputs, inputs, 1, dtype, group=self._group)
        product = self._gemm(name, family, shape, (inputs + outputs) * DTYPE_BYTES[dtype], "backward")
        extra = max(summed - written, 0) if fused else 0.0
        kernels = [replace(product, weight_gradient=True, weight_bytes=written, weight_extra_bytes=extra)]
        if not fused:
            add = self.sweep(f"{name}.accumulate", "accumulation", 0.0, "backward")
            kernels.append(replace(add, weight_gradient=True, weight_extra_bytes=written + summed))
        return tuple(self._sized(kernel, rows) for kernel in kernels)

    def _sized(self, kernel: Kernel, rows: float) -> Kernel:
        return kernel if self.per_expert else kernel.for_rows(rows)


def _in_slices(product: Kernel, slices: int) -> Kernel:
    assert isinstance(product.shape, Gemm)
    return replace(product, shape=replace(product.shape, slices=slices))
