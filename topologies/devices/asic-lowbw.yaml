# An imagined part with twice the H100's matrix peak and under a third of its bandwidth
name: asic-lowbw
flops: {bf16: 2000 TFLOP/s, fp8: 4000 TFLOP/s, fp32: 67 TFLOP/s}
memory: 80 GiB
memory_bandwidth: 1 TB/s
on_chip_memory: 128 MiB
vector_flops: 67 TFLOP/s
compute_units: 132
scale_up:
  size: 8
  kind: switch
  bandwidth: 450 GB/s
  latency: 1 us
scale_out:
  bandwidth: 400 Gb/s
  latency: 5 us
provenance:
  datasheet: null
  measured: null
  assumed: >-
    Everything. It has the generic kernel curves, an fp8 peak of twice its bf16 one, and the H100's vector
    peak, compute units and network.
  curves_from: null
