# PyTorch under torch.compile, as in torchtitan.
name: pytorch-compiled
framework: pytorch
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
  launch_time: 40 us
  collective_launch_time: 150 us
  dispatch_launch_time: 928 us
  expert_launch_time: 9.24 us
  sync_time: 50 us
  action_time: 300 us
  step_overhead: 10100 us
  gemm_efficiency: 0.982
  expert_gemm_efficiency: 1.05
  attention_efficiency: 0.901
  elementwise_efficiency: 0.812
  collective_efficiency: 0.83
  exchange_delay: 0.357
  collective_compute_share: 0.144
  dispatch_compute_share: 0.156
  runtime_memory: 1 GiB
  communicator_memory: 220 MiB
  fragmentation: 0.06
