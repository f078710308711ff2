# Llama 3 70B. Source: config.json of meta-llama/Meta-Llama-3-70B.
layers: 80
hidden: 8192
heads: 64
kv_heads: 8
ffn_hidden: 28672
vocab: 128256
rope: {theta: 500000}
