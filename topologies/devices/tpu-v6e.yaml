# Google TPU v6e (Trillium); figures are for one chip
name: tpu-v6e
flops: {bf16: 918 TFLOP/s, fp8: 918 TFLOP/s}
memory: 32 GiB
memory_bandwidth: 1600 GB/s
host_bandwidth: 32 GB/s  # assumed: PCIe 5, 8 lanes
on_chip_memory: 128 MiB
vector_flops: 14 TFLOP/s
compute_units: 8
scale_up: {size: 256, kind: torus, shape: [16, 16], bandwidth: 360 GB/s, latency: 1 us}
scale_out: {bandwidth: 100 Gb/s, latency: 5 us}
provenance:
  datasheet: >-
    Peaks, memory and its bandwidth, and the pod's torus (4 links of 90 GB/s), as the Machine Learning
    Engineering book and How To Scale Your Model give them.
  assumed: >-
    The generic kernel curves; the v5p's on-chip memory, vector peak, compute units and latencies; and the
    network between pods.
