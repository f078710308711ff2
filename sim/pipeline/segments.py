"""A block's pass, cut at each collective and host synchronisation into segments."""

from dataclasses import dataclass, field

from sim.hardware.kernel import Kernel
from sim.model.block import Block
from sim.model.operator import Collective, is_dispatch


@dataclass(eq=False)
class Segment:
    """Kernels back to back, a collective, or both at once."""

    kernels: list[tuple[Kernel, float]] = field(default_factory=list)  # each with the share that runs here
    collective: Collective | None = None
    launches: Collective | None = None  # what the host launches after the kernels
    after_sync: bool = False  # whether the host waits for the device before it launches this
    deferred: bool = False  # weight gradients that run after the next dispatch has started


def segments_of(block: Block, kind: str, defer_weights: bool = False) -> list[Segment]:
    """The segments of one pass. With `defer_weights`, no dispatch or combine waits for a weight gradient."""
    segments, deferred = [Segment()], Segment(deferred=True)
    for call in block.calls(kind):
        if isinstance(call, Kernel):
            (deferred if defer_weights and call.weight_gradient else segments[-1]).kernels.append((call, 1.0))
        elif isinstance(call, Collective):
            if is_dispatch(call):
                segments.insert(-1, deferred)
                deferred = Segment(deferred=True)
            segments += _around(call, segments[-1])
        else:
            segments.append(Segment(after_sync=True))
    return [segment for segment in (*segments, deferred) if segment.kernels or segment.collective]


def _around(collective: Collective, before: Segment) -> tuple[Segment, Segment]:
    """The collective's own segment, and the one after it."""
    share = collective.overlapped_share
    during, after = Segment([(kernel, share) for kernel in collective.overlapped], collective), Segment()
    if share < 1:
        # A reduction waits for its GEMM's first slice, and a gathered GEMM's last slice waits for the gather.
        exposed = before if collective.pattern in ("reduce_scatter", "all_reduce") else after
        exposed.kernels += [(kernel, 1 - share) for kernel in collective.overlapped]
    (before if before.kernels else during).launches = collective
    during.after_sync = before.after_sync and not before.kernels
    return during, after
