# GLM-5.2, 743B with 41B active. Source: config.json of zai-org/GLM-5.2.
layers: 78
hidden: 6144
heads: 64
ffn_hidden: 12288
vocab: 154880
mtp_layers: 1
mla: {q_lora_rank: 2048, kv_lora_rank: 512, qk_nope_head_dim: 192, qk_rope_head_dim: 64, v_head_dim: 256}
mixers: [
  sparse, sparse,
  sparse, sparse-shared, sparse-shared, sparse-shared, sparse, sparse-shared, sparse-shared, sparse-shared,
  sparse, sparse-shared, sparse-shared, sparse-shared, sparse, sparse-shared, sparse-shared, sparse-shared,
  sparse, sparse-shared, sparse-shared, sparse-shared, sparse, sparse-shared, sparse-shared, sparse-shared,
  sparse, sparse-shared, sparse-shared, sparse-shared, sparse, sparse-shared, sparse-shared, sparse-shared,
  sparse, sparse-shared, sparse-shared, sparse-shared, sparse, sparse-shared, sparse-shared, sparse-shared,
  sparse, sparse-shared, sparse-shared, sparse-shared, sparse, sparse-shared, sparse-shared, sparse-shared,
  sparse, sparse-shared, sparse-shared, sparse-shared, sparse, sparse-shared, sparse-shared, sparse-shared,
  sparse, sparse-shared, sparse-shared, sparse-shared, sparse, sparse-shared, sparse-shared, sparse-shared,
  sparse, sparse-shared, sparse-shared, sparse-shared, sparse, sparse-shared, sparse-shared, sparse-shared,
  sparse, sparse-shared, sparse-shared, sparse-shared,
  ]
indexer: {heads: 32, head_dim: 128, top_k: 2048}
rope: {theta: 8000000}
moe:
  experts: 256
  top_k: 8
  expert_hidden: 2048
  shared_hidden: 2048
  dense_layers: 3
  score_function: sigmoid
  scaling_factor: 2.5
  expert_bias: true
