# MiniMax-M3, 426B with 26B active. Source: config.json of MiniMaxAI/MiniMax-M3.
layers: 60
hidden: 6144
heads: 64
kv_heads: 4
head_dim: 128
ffn_hidden: 12288
vocab: 200064
mtp_layers: 1
mixers: [
  attention, attention, attention, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse,
  sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse,
  sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse,
  sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse,
  sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse, sparse,
  ]
indexer: {heads: 4, head_dim: 128, top_k: 2048, block: 128}
left_out: [the vision tower, 6 of the 7 MTP modules]
qk_norm: true
norm_epsilon: 1.0e-6
rope: {theta: 5000000, percent: 0.5}
other_features: [a clamped SwiGLU, norm weights centred on zero]
moe:
  experts: 128
  top_k: 4
  expert_hidden: 3072
  shared_hidden: 3072
  dense_layers: 3
  score_function: sigmoid
  scaling_factor: 2
  expert_bias: true
  aux_loss_coeff: 0.001
