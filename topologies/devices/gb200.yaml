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
curves:
  sustained_peak: 0.686
  sustained_peak_fp8: 0.654
  sustained_bandwidth: 0.861
  knee: 2.73
  kernel_time: 2.26 us
  wave_loss: 0.234
  pipeline_fill: 39.5
  grouped_rate: 1.0
  attention_rate: 1.3
  softmax_flops: 21.0
  attention_fill: 806.0
  attention_tail: 1.88
  backward_rate: 0.749
  wide_head_rate: 0.752
