# Nemotron 3 Super, 121B with 13B active. Source: the sizes in public copies of NVIDIA's config.json.
# The router's scaling factor, which costs nothing, is not set.
layers: 88
hidden: 4096
heads: 32
kv_heads: 2
head_dim: 128
gated: false
vocab: 131072
mtp_layers: 1
mixers: [
  mamba, none, mamba, none, mamba, none, mamba, attention, none, mamba, none, mamba,
  none, mamba, none, mamba, attention, none, mamba, none, mamba, none, mamba, none,
  mamba, attention, none, mamba, none, mamba, none, mamba, none, mamba, none, mamba,
  attention, none, mamba, none, mamba, none, mamba, none, mamba, none, mamba, attention,
  none, mamba, none, mamba, none, mamba, none, mamba, none, mamba, attention, none,
  mamba, none, mamba, none, mamba, none, mamba, none, mamba, attention, none, mamba,
  none, mamba, none, mamba, none, mamba, attention, none, mamba, none, mamba, none,
  mamba, none, mamba, none,
  ]
ffns: [
  none, moe, none, moe, none, moe, none, none, moe, none, moe, none,
  moe, none, moe, none, none, moe, none, moe, none, moe, none, moe,
  none, none, moe, none, moe, none, moe, none, moe, none, moe, none,
  none, moe, none, moe, none, moe, none, moe, none, moe, none, none,
  moe, none, moe, none, moe, none, moe, none, moe, none, none, moe,
  none, moe, none, moe, none, moe, none, moe, none, none, moe, none,
  moe, none, moe, none, moe, none, none, moe, none, moe, none, moe,
  none, moe, none, moe,
  ]
mamba: {heads: 128, head_dim: 64, groups: 8, state: 128, conv: 4}
no_rope: true
other_features: [the activation relu2]
moe:
  experts: 512
  top_k: 22
  expert_hidden: 2688
  shared_hidden: 5376
  latent: 1024
  score_function: sigmoid
  expert_bias: true
