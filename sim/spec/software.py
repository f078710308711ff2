"""The training framework: what it fuses and overlaps, and what it costs."""

from typing import Annotated, Literal

from pydantic import Field

from sim.spec.section import AnyCase, Section, WordList
from sim.spec.units import Factor, SizeOrZero, Time

Overlap = Literal["dp_grad", "dp_param", "tp", "pp", "ep", "shared_expert"]
Fusion = Literal[
    "norm", "activation", "rope", "softmax", "residual", "router", "permute", "cast", "loss",
    "accumulation", "optimizer",
]  # fmt: skip
Contention = Annotated[float, Field(ge=0, le=0.9)]


class Costs(Section):
    """The fitted constants of a software profile. `exact: true` ignores them."""

    launch_time: Time = Field(description="Host time for one kernel")
    collective_launch_time: Time = Field(description="Host time for one collective")
    dispatch_launch_time: Time = Field(description="Host time for one dispatch or combine")
    expert_launch_time: Time = Field(description="Host time for each expert of a grouped GEMM")
    sync_time: Time = Field(description="Host time after a host synchronisation")
    action_time: Time = Field(description="Host time before each forward or backward pass")
    step_overhead: Time = Field(description="Host time in each step, for data and logging")
    gemm_efficiency: Factor = Field(description="Over the device's curve")
    expert_gemm_efficiency: Factor = Field(description="Over the device's curve, for routed experts")
    attention_efficiency: Factor = Field(description="Over the device's curve")
    elementwise_efficiency: Factor = Field(description="Over the device's curve")
    collective_efficiency: Factor = Field(description="Over the links' curve")
    exchange_delay: Contention = Field(description="Added to a dispatch or combine per second overlapped")
    collective_compute_share: Contention = Field(description="The share of the SMs that a collective holds")
    dispatch_compute_share: Contention = Field(
        description="The share of the SMs that DeepEP or HybridEP holds"
    )
    runtime_memory: SizeOrZero = Field(description="Context, libraries and their workspaces")
    fragmentation: Annotated[float, Field(ge=0, le=1)] = Field(description="Reserved over allocated, less 1")


class Software(Section):
    """The training framework: what it fuses and overlaps, which kernels it uses, and what it costs."""

    name: str
    exact: bool = Field(description="Plain rooflines, stated link rates and a free host")
    attention: Annotated[Literal["flash", "naive"], AnyCase] = "flash"
    overlap: Annotated[tuple[Overlap, ...], WordList] = ()
    dispatcher: Annotated[Literal["alltoall", "allgather", "deepep", "hybridep"], AnyCase] = "alltoall"
    dispatch_dtype: Annotated[Literal["fp32", "fp16", "bf16", "fp8"], AnyCase] | None = None
    grouped_gemm: bool = True
    cuda_graphs: Annotated[Literal["none", "partial", "full"], AnyCase] = "none"
    all_reduce: Annotated[Literal["auto", "ring", "tree", "hierarchical"], AnyCase] = "auto"
    fused: Annotated[tuple[Fusion, ...], WordList] = ()
    portable_attention: bool = Field(description="Attention kernels of the FlashAttention-2 kind")
    clip_gradients: bool = Field(description="All stages agree on the gradient norm before the update")
    async_tp_gradient: bool = Field(description="A TP input gradient is reduced behind the weight gradient")
    scatter_pipeline_sends: bool = Field(description="TP ranks each send a slice, gathered on arrival")
    costs: Costs
