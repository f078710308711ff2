# AMD Instinct MI355X
name: mi355x
flops: {bf16: 2500 TFLOP/s, fp8: 5000 TFLOP/s, fp4: 10100 TFLOP/s, fp32: 157 TFLOP/s}
memory: 288 GiB
memory_bandwidth: 8 TB/s
on_chip_memory: 256 MiB
vector_flops: 157 TFLOP/s
compute_units: 256
scale_up:
  size: 8
  kind: mesh
  bandwidth: 535.5 GB/s
  latency: 1 us
scale_out:
  bandwidth: 400 Gb/s
  latency: 5 us
provenance:
  datasheet: >-
    Peaks, memory and its bandwidth, Infinity Cache, compute units and Infinity Fabric (7 links of 76.5
    GB/s).
  measured: null
  assumed: The generic kernel curves, latencies and one 400 Gb/s NIC for each device.
  curves_from: null
