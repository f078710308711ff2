# Qwen3-Next, 80B with 3.9B active. Source: config.json of Qwen/Qwen3-Next-80B-A3B.
layers: 48
hidden: 2048
heads: 16
kv_heads: 2
head_dim: 256
vocab: 151936
mixers: [delta-net, delta-net, delta-net, attention]
delta_net: {key_heads: 16, value_heads: 32, key_dim: 128, value_dim: 128, conv: 4}
attention_gate: true
qk_norm: true
norm_epsilon: 1.0e-6
rope: {theta: 10000000, percent: 0.25}
other_features: [norm weights centred on zero]
moe:
  experts: 512
  top_k: 10
  expert_hidden: 512
  shared_hidden: 512
  aux_loss_coeff: 0.001
  shared_gate: true
