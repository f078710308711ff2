# Kimi K2, 1T with 32B active. Source: config.json of moonshotai/Kimi-K2-Instruct.
layers: 61
hidden: 7168
heads: 64
ffn_hidden: 18432
vocab: 163840
mla: {q_lora_rank: 1536, kv_lora_rank: 512, qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128}
norm_epsilon: 1.0e-6
rope:
  theta: 50000
  scaling: yarn
  factor: 32
  original_positions: 4096
  beta_fast: 1
  beta_slow: 1
  mscale: 1
  mscale_all_dim: 1
moe:
  experts: 384
  top_k: 8
  expert_hidden: 2048
  shared_hidden: 2048
  dense_layers: 1
  score_function: sigmoid
  expert_bias: true
  scaling_factor: 2.827
  aux_loss_coeff: 0.001
  seq_aux_loss: true
