# OLMoE, 7B with 1B active. Source: config.json of allenai/OLMoE-1B-7B-0924.
layers: 16
hidden: 2048
heads: 16
vocab: 50304
qk_norm: true
other_features: [one QK norm over all heads]
moe:
  experts: 64
  top_k: 8
  expert_hidden: 1024
  normalize_top_k: false
  aux_loss_coeff: 0.01
