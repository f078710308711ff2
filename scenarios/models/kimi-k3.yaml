# Kimi K3, 2.8T with 105B active. Source: config.json of moonshotai/Kimi-K3.
layers: 93
hidden: 7168
heads: 96
ffn_hidden: 33792
vocab: 163840
mla: {q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128}
mixers: [
  kda, kda, kda, attention, kda, kda, kda, attention, kda, kda, kda, attention,
  kda, kda, kda, attention, kda, kda, kda, attention, kda, kda, kda, attention,
  kda, kda, kda, attention, kda, kda, kda, attention, kda, kda, kda, attention,
  kda, kda, kda, attention, kda, kda, kda, attention, kda, kda, kda, attention,
  kda, kda, kda, attention, kda, kda, kda, attention, kda, kda, kda, attention,
  kda, kda, kda, attention, kda, kda, kda, attention, kda, kda, kda, attention,
  kda, kda, kda, attention, kda, kda, kda, attention, kda, kda, kda, attention,
  kda, kda, kda, attention, kda, kda, kda, attention, attention,
  ]
kda: {heads: 96, head_dim: 128, conv: 4, full_rank_gate: true}
attention_gate: true
no_rope: true
attention_residual_block: 12
left_out: [the vision tower]
other_features: [the activation situ, a norm on the latent experts' output]
moe:
  experts: 896
  top_k: 16
  expert_hidden: 3072
  shared_hidden: 6144
  dense_layers: 1
  latent: 3584
  score_function: sigmoid
  expert_bias: true
