"""How near a device's kernels come to its roofline. The defaults are the generic curve."""

from sim.spec.section import Section
from sim.spec.units import Count, Share, Time


class Curves(Section):
    sustained_peak: Share = 0.75
    sustained_peak_fp8: Share = 0.68
    sustained_bandwidth: Share = 0.85
    attention_peak: Share = 0.6
    attention_backward_peak: Share = 0.55
    kernel_time: Time = 4e-6
    tile: Count = 128
