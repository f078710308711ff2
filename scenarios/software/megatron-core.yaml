# Megatron-Core with TransformerEngine, as in NeMo and Megatron-Bridge.
name: megatron-core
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
  launch_time: 121 us
  collective_launch_time: 84.9 us
  dispatch_launch_time: 400 us
  expert_launch_time: 6.66 us
  sync_time: 50 us
  action_time: 238 us
  step_overhead: 6530 us
  gemm_efficiency: 0.96
  expert_gemm_efficiency: 1.02
  attention_efficiency: 0.976
  elementwise_efficiency: 0.69
  collective_efficiency: 0.806
  exchange_delay: 0.37
  collective_compute_share: 0.111
  dispatch_compute_share: 0.157
  runtime_memory: 3 GiB
  fragmentation: 0.04
