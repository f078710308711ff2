name: Small MoE
seed: 3
model:
  layers: 4
  hidden: 1024
  heads: 16
  kv_heads: 4
  head_dim: 64
  ffn_hidden: 4096
  gated: true
  vocab: 32000
  tied_embeddings: false
  dropout: false
  mtp_layers: 0
  moe:
    experts: 4
    top_k: 2
    expert_hidden: 512
    shared_hidden: 0
    dense_layers: 1
    dense_at: []
  norm: rms
  norms_per_layer: 2
  qk_norm: false
  qkv_bias: false
  output_bias: false
  ffn_bias: false
  position_embeddings: 0
cluster:
  device:
    name: paper-chip
    flops: {bf16: 600 TFLOP/s, fp8: 1200 TFLOP/s, fp32: 40 TFLOP/s}
    memory: 96 GiB
    memory_bandwidth: 4 TB/s
    on_chip_memory: 128 MiB
    compute_units: 132
    curves: {sustained_peak: 0.78, sustained_peak_fp8: 0.7, sustained_bandwidth: 0.88, knee: 3.0, kernel_time: 3
        us, tile: 128, wave_loss: 0.2, pipeline_fill: 80.0, grouped_rate: 0.92, attention_rate: 0.9, softmax_flops: 22.0,
      attention_fill: 400.0, attention_tail: 0.8, backward_rate: 0.8, wide_head_rate: 0.82}
    in_training: {matrix_rate: 0.88, matrix_rate_fp8: 0.92, portable_attention_rate: 0.5, host_slowdown: 1.0, host_spread: 0.15,
      speed_spread: 0.01}
    scale_up: {bandwidth: 0.3 TB/s, latency: 1 us, efficiency: 0.8, startup: 0.01 ms, ramp_bytes: 0 B, size: 4,
      kind: mesh, in_switch_reduction: 1.0, all_to_all_rate: 1.0, pair_rate: 1.0}
    scale_out: {bandwidth: 25 GB/s, latency: 4 us, efficiency: 0.8, startup: 0.01 ms, ramp_bytes: 0 B, kind: rail,
      nodes_per_leaf: 32, oversubscription: 1.0, pod_oversubscription: 1.0}
    provenance: {}
  devices: 8
  scale_up: {bandwidth: 0.3 TB/s, latency: 1 us, efficiency: 0.8, startup: 0.01 ms, ramp_bytes: 0 B, size: 4, kind: mesh,
    in_switch_reduction: 1.0, all_to_all_rate: 1.0, pair_rate: 1.0}
  scale_out: {bandwidth: 12.5 GB/s, latency: 4 us, efficiency: 0.8, startup: 0.01 ms, ramp_bytes: 0 B, kind: rail,
    nodes_per_leaf: 1, oversubscription: 2.0, pod_oversubscription: 1.0}
  slow_devices: {'5': 1.5}
  slow_links: []
layout: {tp: 2, pp: 2, vpp: 2, cp: 1, ep: 2, etp: 1, zero: 1, sequence_parallel: true, cp_mode: ring, order: tp-cp-ep-dp-pp,
  schedule: looped-bfs, partition_activations: false, prefetch_layers: 1}
training: {seq_len: 2048, global_batch: 16, micro_batch: 2, precision: bf16, grad_dtype: fp32, optimizer: adamw,
  recompute: selective}
routing: {load: zipf, exponent: 0.5, capacity_factor: 1.25, pad: false, placement: contiguous, redundant_experts: 0}
software:
  name: megatron-core
  exact: false
  attention: flash
  overlap: [dp_grad]
  dispatcher: alltoall
  grouped_gemm: true
  cuda_graphs: none
  all_reduce: auto
  fused: [accumulation, activation, cast, loss, norm, optimizer, permute, residual, rope, router, softmax]
  portable_attention: false
  clip_gradients: true
  async_tp_gradient: true
  scatter_pipeline_sends: false
  costs: {launch_time: 103 us, collective_launch_time: 61 us, dispatch_launch_time: 928 us, expert_launch_time: 9.24
      us, sync_time: 50 us, action_time: 199 us, step_overhead: 6700 us, gemm_efficiency: 0.961, expert_gemm_efficiency: 1.05,
    attention_efficiency: 0.949, elementwise_efficiency: 0.67, collective_efficiency: 0.768, exchange_delay: 0.357,
    collective_compute_share: 0.113, dispatch_compute_share: 0.156, runtime_memory: 2.5 GiB, fragmentation: 0.02}
