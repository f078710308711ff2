# Nemotron 3 Nano, 32B with 3.6B active. Source: config.json of nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16.
layers: 52
hidden: 2688
heads: 32
kv_heads: 2
head_dim: 128
gated: false
vocab: 131072
mixers: [
  mamba, none, mamba, none, mamba, attention, none, mamba, none, mamba, none, mamba,
  attention, none, mamba, none, mamba, none, mamba, attention, none, mamba, none, mamba,
  none, mamba, attention, none, mamba, none, mamba, none, mamba, attention, none, mamba,
  none, mamba, none, mamba, none, mamba, attention, none, mamba, none, mamba, none,
  mamba, none, mamba, none,
  ]
ffns: [
  none, moe, none, moe, none, none, moe, none, moe, none, moe, none,
  none, moe, none, moe, none, moe, none, none, moe, none, moe, none,
  moe, none, none, moe, none, moe, none, moe, none, none, moe, none,
  moe, none, moe, none, moe, none, none, moe, none, moe, none, moe,
  none, moe, none, moe,
  ]
mamba: {heads: 64, head_dim: 64, groups: 8, state: 128, conv: 4}
no_rope: true
other_features: [the activation relu2]
moe:
  experts: 128
  top_k: 6
  expert_hidden: 1856
  shared_hidden: 3712
  score_function: sigmoid
  scaling_factor: 2.5
  expert_bias: true
