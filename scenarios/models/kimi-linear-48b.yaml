# Kimi Linear, 49B with 3.5B active. Source: config.json of moonshotai/Kimi-Linear-48B-A3B-Base.
layers: 27
hidden: 2304
heads: 32
ffn_hidden: 9216
vocab: 163840
mla: {q_lora_rank: null, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128}
mixers: [
  kda, kda, kda, attention, kda, kda, kda, attention, kda, kda, kda, attention,
  kda, kda, kda, attention, kda, kda, kda, attention, kda, kda, kda, attention,
  kda, kda, attention,
  ]
kda: {heads: 32, head_dim: 128, conv: 4}
no_rope: true
moe:
  experts: 256
  top_k: 8
  expert_hidden: 1024
  shared_hidden: 1024
  dense_layers: 1
  score_function: sigmoid
  scaling_factor: 2.446
  expert_bias: true
