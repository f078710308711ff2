# AMD Instinct MI300X
name: mi300x
flops: {bf16: 1307 TFLOP/s, fp8: 2610 TFLOP/s, fp32: 163 TFLOP/s}
memory: 192 GiB
memory_bandwidth: 5.3 TB/s
on_chip_memory: 256 MiB
vector_flops: 163 TFLOP/s
compute_units: 304
scale_up:
  size: 8
  kind: mesh
  bandwidth: 448 GB/s
  latency: 1 us
scale_out:
  bandwidth: 400 Gb/s
  latency: 5 us
provenance:
  datasheet: >-
    Peaks, memory and its bandwidth, Infinity Cache, compute units and Infinity Fabric (7 links of 64
    GB/s).
  measured: GEMM curves, from AITER's tuning tables and the best shape in Stas Bekman's search.
  assumed: The generic attention curve, latencies and one 400 Gb/s NIC for each device.
  curves_from: mi300x
