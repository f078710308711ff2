# Gemma 4, 25B with 3.8B active. Source: config.json of google/gemma-4-26B-A4B.
layers: 30
hidden: 2816
heads: 16
kv_heads: 8
head_dim: 256
vocab: 262144
tied_embeddings: true
window: {size: 1024, full_every: 6, full_head_dim: 512, full_kv_heads: 2, full_keys_as_values: true}
left_out: [the vision tower]
norms_per_layer: 4
qk_norm: true
norm_epsilon: 1.0e-6
rope: {theta: 1000000, percent: 0.25}
other_features:
  - GeGLU
  - scaled embeddings
  - capped logits
  - another rotary base in windowed layers
  - a norm on the values
  - learned scales in the router
  - proportional rotary scaling
moe:
  experts: 128
  top_k: 8
  expert_hidden: 704
  shared_hidden: 2112
  branch_norms: true
