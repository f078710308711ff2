# NVIDIA H20
name: h20
flops: {bf16: 148 TFLOP/s, fp8: 296 TFLOP/s, fp32: 44 TFLOP/s}
memory: 96 GiB
memory_bandwidth: 4096 GB/s
on_chip_memory: 60 MiB
vector_flops: 44 TFLOP/s
compute_units: 78
scale_up:
  size: 8
  kind: switch
  bandwidth: 450 GB/s
  latency: 1 us
scale_out:
  bandwidth: 400 Gb/s
  latency: 5 us
provenance:
  datasheet: Matrix peaks, memory and its bandwidth, compute units and NVLink, as InferSim gives them.
  measured: FP8 GEMM and forward attention curves, from InferSim's tables.
  assumed: >-
    L2 cache, vector peak, latencies, one 400 Gb/s NIC for each device, and that bf16 GEMMs come as near
    their peak as fp8 ones.
  curves_from: h20
