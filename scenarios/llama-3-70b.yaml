name: Llama 3 70B on 256 H100
model: llama-3-70b
cluster: {device: h100, devices: 256}
layout: {tp: 4, cp: 2, pp: 4, vpp: 5}
training: {seq_len: 8192, global_batch: 512, tokens: 15T}
software: {base: megatron-core, overlap: [dp_grad, dp_param, tp, pp]}
