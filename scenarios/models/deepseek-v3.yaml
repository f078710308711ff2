# DeepSeek-V3, 671B with 37B active. Source: config.json of deepseek-ai/DeepSeek-V3.
layers: 61
hidden: 7168
heads: 128
ffn_hidden: 18432
vocab: 129280
mtp_layers: 1
mla: {q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128}
norm_epsilon: 1.0e-6
rope: {scaling: yarn, factor: 40, original_positions: 4096, beta_fast: 32, beta_slow: 1, mscale: 1, mscale_all_dim: 1}
moe:
  experts: 256
  top_k: 8
  expert_hidden: 2048
  shared_hidden: 2048
  dense_layers: 3
  groups: 8
  top_groups: 4
  score_function: sigmoid
  expert_bias: true
  scaling_factor: 2.5
