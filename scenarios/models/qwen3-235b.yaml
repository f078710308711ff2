# Qwen3-235B-A22B. Source: its config.json, in the version with a context of 262,144 tokens.
layers: 94
hidden: 4096
heads: 64
kv_heads: 4
head_dim: 128
vocab: 151936
qk_norm: true
norm_epsilon: 1.0e-6
rope: {theta: 5000000}
moe:
  experts: 128
  top_k: 8
  expert_hidden: 1536
  aux_loss_coeff: 0.001
