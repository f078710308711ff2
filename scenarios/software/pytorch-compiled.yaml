# PyTorch under torch.compile, as in torchtitan.
name: pytorch-compiled
exact: false
attention: flash
overlap: [dp_grad, dp_param]
cuda_graphs: none
all_reduce: auto
fused: [norm, activation, rope, softmax, residual, router, permute, cast, loss, optimizer]
portable_attention: true
clip_gradients: true
async_tp_gradient: false
scatter_pipeline_sends: false
costs:
  launch_time: 10 us
  collective_launch_time: 60 us
  dispatch_launch_time: 500 us
  expert_launch_time: 8 us
  sync_time: 50 us
  action_time: 300 us
  step_overhead: 10 ms
  gemm_efficiency: 1.0
  expert_gemm_efficiency: 1.0
  attention_efficiency: 1.0
  elementwise_efficiency: 1.0
  collective_efficiency: 1.0
  exchange_delay: 0.35
  collective_compute_share: 0.12
  dispatch_compute_share: 0.15
  runtime_memory: 2.5 GiB
  fragmentation: 0.06
