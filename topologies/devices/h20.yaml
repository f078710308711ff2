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
curves:
  sustained_peak: 0.944
  sustained_peak_fp8: 0.944
  sustained_bandwidth: 0.93
  knee: 1.5
  kernel_time: 3.35 us
  wave_loss: 0.0532
  pipeline_fill: 37.9
  grouped_rate: 0.938
  attention_rate: 1.02
  softmax_flops: 23.3
  attention_fill: 223.0
  attention_tail: 0.393
  backward_rate: 0.8
  wide_head_rate: 0.82
