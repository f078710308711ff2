# Three gated delta nets to each layer of gated attention. The layout is an example.
name: Qwen3-Next-80B on 128 H200
model: qwen3-next-80b
cluster: {device: h200, devices: 128}
layout: {pp: 4, vpp: 3, ep: 8}
training: {seq_len: 4096, global_batch: 2048, micro_batch: 2, recompute: [layernorm, moe_act]}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param, pp], dispatcher: deepep, cuda_graphs: partial}
