# KDA beside MLA, trained with Muon. The layout is an example.
name: Kimi Linear on 64 H200
model: kimi-linear-48b
cluster: {device: h200, devices: 64}
layout: {ep: 8}
training: {seq_len: 8192, global_batch: 512, optimizer: muon, recompute: [layernorm, moe_act]}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param, pp], dispatcher: deepep}
