"""How near a device's kernels come to its roofline. The defaults are the generic curve."""

from typing import Annotated

from pydantic import Field

from sim.spec.section import Section
from sim.spec.units import Count, Factor, Share, Time

Extra = Annotated[float, Field(ge=0, le=1e6)]


class Curves(Section):
    """The constants that set how near a device's kernels come to its roofline."""

    sustained_peak: Share = Field(default=0.78, description="The share of the matrix peak that power allows")
    sustained_peak_fp8: Share = Field(default=0.7, description="The same in fp8")
    sustained_peak_fp4: Share | None = Field(default=None, description="The same in fp4; default: fp8's")
    sustained_bandwidth: Share = Field(
        default=0.88, description="The share of the bandwidth that a streaming kernel reaches"
    )
    knee: Annotated[float, Field(ge=1, le=16)] = Field(
        default=3.0,
        description="Compute and memory time combine in this norm: 1 is their sum, 16 nearly the larger",
    )
    kernel_time: Time = Field(default=3e-6, description="To start and drain one kernel")
    tile: Count = Field(default=128, description="The side of the block that one compute unit works on")
    wave_loss: Annotated[float, Field(ge=0, le=1)] = Field(
        default=0.2, description="The share of a GEMM's idle last wave that smaller tiles do not win back"
    )
    pipeline_fill: Extra = Field(default=80.0, description="A tile's start and end, in 16-bit steps along k")
    grouped_rate: Share = Field(default=0.92, description="A grouped GEMM's matrix rate over a plain one's")
    attention_rate: Factor = Field(default=0.9, description="Flash attention's matrix rate over a GEMM's")
    softmax_flops: Extra = Field(default=22.0, description="The vector peak's FLOPs that one score takes up")
    attention_fill: Extra = Field(
        default=400.0, description="Keys' worth of masked diagonal and start-up, a query"
    )
    attention_tail: Extra = Field(
        default=0.8, description="Waves lost while the longest blocks of queries finish"
    )
    backward_rate: Share = Field(
        default=0.8, description="Attention's backward matrix rate over its forward one"
    )
    wide_head_rate: Share = Field(
        default=0.82, description="The backward rate of heads over 128 wide, over others'"
    )
