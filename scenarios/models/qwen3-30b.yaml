# Qwen3-30B-A3B. Source: config.json of Qwen/Qwen3-30B-A3B.
layers: 48
hidden: 2048
heads: 32
kv_heads: 4
head_dim: 128
vocab: 151936
qk_norm: true
norm_epsilon: 1.0e-6
rope: {theta: 1000000}
moe:
  experts: 128
  top_k: 8
  expert_hidden: 768
  aux_loss_coeff: 0.001
