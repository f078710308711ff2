# Eager PyTorch, with FSDP or a plain pipeline, and the fused norm, rotary step and loss that trainers add to it.
name: pytorch
framework: pytorch
exact: false
attention: flash
overlap: [dp_grad, dp_param]
cuda_graphs: none
all_reduce: auto
fused: [norm, rope, loss, optimizer]
portable_attention: true
clip_gradients: true
async_tp_gradient: false
scatter_pipeline_sends: false
costs:
  launch_time: 31.7 us
  collective_launch_time: 277 us
  dispatch_launch_time: 928 us
  expert_launch_time: 9.24 us
  sync_time: 50 us
  action_time: 253 us
  step_overhead: 11100 us
  gemm_efficiency: 0.99
  expert_gemm_efficiency: 1.05
  attention_efficiency: 0.976
  elementwise_efficiency: 1.07
  collective_efficiency: 1.01
  exchange_delay: 0.357
  collective_compute_share: 0.124
  dispatch_compute_share: 0.156
  runtime_memory: 1 GiB
  communicator_memory: 220 MiB
  fragmentation: 0.06
