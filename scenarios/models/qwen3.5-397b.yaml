# Qwen3.5, 396B with 17B active. Source: config.json of Qwen/Qwen3.5-397B-A17B.
layers: 60
hidden: 4096
heads: 32
kv_heads: 2
head_dim: 256
vocab: 248320
mtp_layers: 1
mixers: [delta-net, delta-net, delta-net, attention]
delta_net: {key_heads: 16, value_heads: 64, key_dim: 128, value_dim: 128, conv: 4}
attention_gate: true
left_out: [the vision tower]
qk_norm: true
norm_epsilon: 1.0e-6
rope: {theta: 10000000, percent: 0.25}
other_features: [norm weights centred on zero]
moe:
  experts: 512
  top_k: 10
  expert_hidden: 1024
  shared_hidden: 1024
  aux_loss_coeff: 0.001
  shared_gate: true
