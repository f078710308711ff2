# AMD Instinct MI355X
name: mi355x
base: mi300x
flops: {bf16: 2500 TFLOP/s, fp8: 5000 TFLOP/s, fp4: 10100 TFLOP/s, fp32: 157 TFLOP/s}
memory: 288 GiB
memory_bandwidth: 8 TB/s
on_chip_memory: 256 MiB
vector_flops: 157 TFLOP/s
compute_units: 256
scale_up:
  bandwidth: 535.5 GB/s
provenance:
  datasheet: >-
    Peaks, memory and its bandwidth, Infinity Cache, compute units and Infinity Fabric (7 links of 76.5
    GB/s).
  measured: null
  assumed: The MI300X's kernel curves, latencies and NIC.
  curves_from: mi300x
