# GLM-4.5, 353B with 34B active. Source: config.json of zai-org/GLM-4.5.
layers: 92
hidden: 5120
heads: 96
kv_heads: 8
head_dim: 128
ffn_hidden: 12288
vocab: 151552
qk_norm: true
qkv_bias: true
mtp_layers: 1
rope: {theta: 1000000, percent: 0.5}
moe:
  experts: 160
  top_k: 8
  expert_hidden: 1536
  shared_hidden: 1536
  dense_layers: 3
  score_function: sigmoid
  expert_bias: true
  scaling_factor: 2.5
