name: Llama 3 8B on 8 H100
model: llama-3-8b
cluster: {device: h100, devices: 8}
layout: {cp: 2}
training: {seq_len: 8192, global_batch: 128, grad_dtype: bf16}
