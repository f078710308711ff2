# Google TPU v5p; figures are for one chip
name: tpu-v5p
flops: {bf16: 459 TFLOP/s}
memory: 95 GiB
memory_bandwidth: 2760 GB/s
host_bandwidth: 16 GB/s  # assumed: PCIe 4, 8 lanes
on_chip_memory: 128 MiB
vector_flops: 14 TFLOP/s
compute_units: 8
scale_up:
  size: 8960
  kind: torus
  shape: [16, 20, 28]
  bandwidth: 540 GB/s
  latency: 1 us
scale_out:
  bandwidth: 50 Gb/s
  latency: 5 us
provenance:
  datasheet: The bf16 peak, memory and its bandwidth, and the pod's torus (6 links of 90 GB/s).
  measured: null
  assumed: >-
    The generic kernel curves, on-chip memory, vector peak, 8 matrix units as compute units, latencies and
    the network between pods.
  curves_from: null
