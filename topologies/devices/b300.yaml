# NVIDIA B300 in an HGX node
name: b300
base: gb300
flops: {bf16: 2250 TFLOP/s, fp8: 4500 TFLOP/s, fp4: 13500 TFLOP/s, fp32: 75 TFLOP/s}
memory: 270 GiB
memory_bandwidth: 7.7 TB/s
vector_flops: 75 TFLOP/s
compute_units: 148
scale_up:
  size: 8
  kind: switch
  bandwidth: 900 GB/s
  latency: 1 us
scale_out:
  bandwidth: 800 Gb/s
  latency: 5 us
provenance:
  datasheet: Peaks, memory and its bandwidth, and NVLink.
  measured: null
  assumed: >-
    The GB300's kernel curves and L2 cache, the B200's compute units, latencies and one 800 Gb/s NIC for
    each device.
  curves_from: gb300
