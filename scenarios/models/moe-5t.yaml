# A planning model, not a published one: 5T parameters, 384 experts, top-16. The other sizes are chosen to fit.
layers: 64
hidden: 16384
heads: 128
kv_heads: 64
vocab: 131072
moe: {experts: 384, top_k: 16, expert_hidden: 4096}
