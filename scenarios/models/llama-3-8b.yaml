# Llama 3 8B. Source: config.json of meta-llama/Meta-Llama-3-8B.
layers: 32
hidden: 4096
heads: 32
kv_heads: 8
ffn_hidden: 14336
vocab: 128256
rope: {theta: 500000}
