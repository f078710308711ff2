# DeepSeek-V3.2, 672B with 38B active. Source: config.json of deepseek-ai/DeepSeek-V3.2.
base: deepseek-v3
mixers: [sparse]
indexer: {heads: 64, head_dim: 128, top_k: 2048}
