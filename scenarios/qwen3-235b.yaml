# The layout of the Megatron MoE Model Zoo's recipe.
name: Qwen3-235B on 256 H100
model: qwen3-235b
cluster: {device: h100, devices: 256}
layout: {tp: 2, pp: 8, vpp: 4, ep: 32}
training: {seq_len: 4096, global_batch: 2048, recompute: [layernorm, moe_act]}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param, pp, ep], dispatcher: deepep}
