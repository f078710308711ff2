# Llama 3.1 405B. Source: config.json of meta-llama/Meta-Llama-3.1-405B.
layers: 126
hidden: 16384
heads: 128
kv_heads: 8
ffn_hidden: 53248
vocab: 128256
rope: {theta: 500000, scaling: llama3, factor: 8, original_positions: 8192, low_freq_factor: 1, high_freq_factor: 4}
