# Megatron-LM before TransformerEngine, and Megatron-DeepSpeed.
name: megatron-2022
exact: false
attention: flash
overlap: []
cuda_graphs: none
all_reduce: auto
fused: [norm, activation, softmax, residual, optimizer]
portable_attention: true
clip_gradients: true
async_tp_gradient: true
scatter_pipeline_sends: true
costs:
  launch_time: 46.6 us
  collective_launch_time: 112 us
  dispatch_launch_time: 400 us
  expert_launch_time: 6.66 us
  sync_time: 50 us
  action_time: 183 us
  step_overhead: 7350 us
  gemm_efficiency: 1.02
  expert_gemm_efficiency: 1.02
  attention_efficiency: 0.95
  elementwise_efficiency: 0.944
  collective_efficiency: 0.794
  exchange_delay: 0.37
  collective_compute_share: 0.138
  dispatch_compute_share: 0.157
  runtime_memory: 2.5 GiB
  fragmentation: 0.04
