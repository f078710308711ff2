# NVIDIA B200 in an HGX node
name: b200
flops: {bf16: 2250 TFLOP/s, fp8: 4500 TFLOP/s, fp4: 9000 TFLOP/s, fp32: 75 TFLOP/s}
memory: 180 GiB
memory_bandwidth: 7.7 TB/s
on_chip_memory: 126 MiB
vector_flops: 75 TFLOP/s
compute_units: 148
scale_up:
  size: 8
  kind: switch
  bandwidth: 900 GB/s
  latency: 1 us
scale_out:
  bandwidth: 400 Gb/s
  latency: 5 us
provenance:
  datasheet: Peaks, memory and its bandwidth, L2 cache and NVLink.
  measured: Kernel curves, from NVIDIA's aiconfigurator tables and SimuMax's training kernels.
  assumed: Compute units, latencies and one 400 Gb/s NIC for each device.
  curves_from: b200
curves:
  sustained_peak: 0.596
  sustained_peak_fp8: 0.699
  sustained_bandwidth: 0.836
  knee: 2.42
  kernel_time: 2.01 us
  wave_loss: 0.162
  pipeline_fill: 31.0
  grouped_rate: 0.752
  attention_rate: 1.41
  softmax_flops: 22.2
  attention_fill: 671.0
  attention_tail: 1.36
  backward_rate: 0.749
  wide_head_rate: 0.752
