# Five windowed layers to each global one, and a dense MLP beside the experts. The layout is an example.
name: Gemma 4 26B on 32 H200
model: gemma-4-26b
cluster: {device: h200, devices: 32}
layout: {ep: 8}
training: {seq_len: 8192, global_batch: 512}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param, pp], dispatcher: deepep}
