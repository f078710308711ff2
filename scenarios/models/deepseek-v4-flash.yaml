# DeepSeek-V4-Flash, 284B with 14B active. Source: config.json of deepseek-ai/DeepSeek-V4-Flash.
layers: 43
hidden: 4096
heads: 64
kv_heads: 1
head_dim: 512
vocab: 129280
mtp_layers: 1
mixers: [compressed]
indexer: {heads: 64, head_dim: 128, top_k: 512}
compressed:
  q_lora_rank: 1024
  o_lora_rank: 1024
  o_groups: 8
  window: 128
  ratios: [
    0, 0, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128,
    4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 128, 4, 0,
    ]
hyper_connections: 4
norm_epsilon: 1.0e-6
rope: {percent: 0.125, scaling: yarn, factor: 16, original_positions: 65536, beta_fast: 32, beta_slow: 1}
other_features:
  - attention sinks
  - a clamped SwiGLU
  - routing by token id in the first layers
  - another rotary base in layers with pools
moe:
  experts: 256
  top_k: 6
  expert_hidden: 2048
  shared_hidden: 2048
  score_function: sqrtsoftplus
  scaling_factor: 1.5
  expert_bias: true
