# Megatron-Core with TransformerEngine, as in NeMo and Megatron-Bridge.
name: megatron-core
framework: megatron
exact: false
attention: flash
overlap: [dp_grad, dp_param]
cuda_graphs: none
all_reduce: auto
fused: [norm, activation, rope, softmax, residual, router, permute, cast, loss, accumulation, optimizer]
portable_attention: false
clip_gradients: true
async_tp_gradient: true
scatter_pipeline_sends: false
costs:
  launch_time: 103 us
  collective_launch_time: 61 us
  dispatch_launch_time: 928 us
  expert_launch_time: 9.24 us
  sync_time: 50 us
  action_time: 199 us
  step_overhead: 6700 us
  gemm_efficiency: 0.961
  expert_gemm_efficiency: 1.05
  attention_efficiency: 0.949
  elementwise_efficiency: 0.67
  collective_efficiency: 0.768
  exchange_delay: 0.357
  collective_compute_share: 0.113
  dispatch_compute_share: 0.156
  runtime_memory: 1 GiB
  communicator_memory: 220 MiB
  fragmentation: 0.02
