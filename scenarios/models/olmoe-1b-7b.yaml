# OLMoE, 7B with 1B active. Source: config.json of allenai/OLMoE-1B-7B-0924.
layers: 16
hidden: 2048
heads: 16
vocab: 50304
qk_norm: true
moe: {experts: 64, top_k: 8, expert_hidden: 1024}
