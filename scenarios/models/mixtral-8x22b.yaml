# Mixtral 8x22B. Source: config.json of mistralai/Mixtral-8x22B-v0.1.
layers: 56
hidden: 6144
heads: 48
kv_heads: 8
vocab: 32000
rope: {theta: 1000000}
moe:
  experts: 8
  top_k: 2
  expert_hidden: 16384
  aux_loss_coeff: 0.001
