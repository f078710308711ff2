# NVIDIA GB200 NVL72; figures are for one GPU
name: gb200
flops: {bf16: 2500 TFLOP/s, fp8: 5000 TFLOP/s, fp4: 10000 TFLOP/s, fp32: 80 TFLOP/s}
memory: 186 GiB
memory_bandwidth: 8 TB/s
on_chip_memory: 126 MiB
vector_flops: 80 TFLOP/s
compute_units: 152
scale_up:
  size: 72
  kind: switch
  bandwidth: 900 GB/s
  latency: 1 us
scale_out:
  bandwidth: 400 Gb/s
  latency: 5 us
provenance:
  datasheet: Peaks, memory and its bandwidth, L2 cache and NVLink.
  measured: Kernel curves, from NVIDIA's aiconfigurator tables.
  assumed: >-
    Compute units, the B200's backward attention, latencies and one 400 Gb/s NIC for each device.
  curves_from: gb200
