# Eager PyTorch, with FSDP or a plain pipeline.
name: pytorch
exact: false
attention: flash
overlap: [dp_grad, dp_param]
cuda_graphs: none
all_reduce: auto
fused: [norm, rope, optimizer]
portable_attention: true
clip_gradients: true
async_tp_gradient: false
scatter_pipeline_sends: false
costs:
  launch_time: 34 us
  collective_launch_time: 267 us
  dispatch_launch_time: 400 us
  expert_launch_time: 6.66 us
  sync_time: 50 us
  action_time: 255 us
  step_overhead: 11200 us
  gemm_efficiency: 0.992
  expert_gemm_efficiency: 1.02
  attention_efficiency: 0.985
  elementwise_efficiency: 1.09
  collective_efficiency: 0.968
  exchange_delay: 0.37
  collective_compute_share: 0.124
  dispatch_compute_share: 0.157
  runtime_memory: 2.5 GiB
  fragmentation: 0.06
