# Mixtral 8x7B. Source: config.json of mistralai/Mixtral-8x7B-v0.1.
layers: 32
hidden: 4096
heads: 32
kv_heads: 8
vocab: 32000
rope: {theta: 1000000}
moe:
  experts: 8
  top_k: 2
  expert_hidden: 14336
  aux_loss_coeff: 0.02
