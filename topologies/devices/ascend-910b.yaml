# Huawei Ascend 910B2
name: ascend-910b
flops: {bf16: 353 TFLOP/s}
memory: 64 GiB
memory_bandwidth: 1.6 TB/s
on_chip_memory: 192 MiB
vector_flops: 23 TFLOP/s
compute_units: 24
scale_up:
  size: 8
  kind: mesh
  bandwidth: 196 GB/s
  latency: 1 us
scale_out:
  bandwidth: 200 Gb/s
  latency: 3.04 us
  efficiency: 0.929
  startup: 35.6 us
  ramp_bytes: 2.44 MB
provenance:
  datasheet: The matrix and vector peaks, memory and its bandwidth, and cores, from second-hand copies.
  measured: null
  assumed: >-
    The generic kernel curves, L2 cache, 7 links of 28 GB/s and their curve, and one 200 Gb/s RoCE NIC for each
    device.
  curves_from: null
