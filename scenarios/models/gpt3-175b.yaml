# GPT-3 175B as Megatron-LM trains it (Korthikanti et al. 2022, arXiv:2205.05198).
# Biases and the position table, 0.02% of the parameters, are left out.
layers: 96
hidden: 12288
heads: 96
ffn_hidden: 49152
gated: false
vocab: 51200
tied_embeddings: true
dropout: true
