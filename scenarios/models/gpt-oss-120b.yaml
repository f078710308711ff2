# gpt-oss, 117B with 5.7B active. Source: config.json of openai/gpt-oss-120b.
layers: 36
hidden: 2880
heads: 64
kv_heads: 8
head_dim: 64
vocab: 201088
window: {size: 128, full_every: 2}
qkv_bias: true
output_bias: true
ffn_bias: true
rope:
  theta: 150000
  scaling: yarn
  factor: 32
  original_positions: 4096
  beta_fast: 32
  beta_slow: 1
  truncate: false
other_features: [attention sinks, a clamped SwiGLU, a bias in the router's projection]
moe:
  experts: 128
  top_k: 4
  expert_hidden: 2880
  aux_loss_coeff: 0.9
