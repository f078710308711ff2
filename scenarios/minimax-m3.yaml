# Block-sparse attention over grouped queries. The layout is an example.
name: MiniMax-M3 at 32k on 256 GB200
model: minimax-m3
cluster: {device: gb200, devices: 256}
layout: {pp: 4, vpp: 3, cp: 8, ep: 32, cp_mode: allgather}
training: {seq_len: 32768, global_batch: 256, precision: mxfp8, recompute: [layernorm, moe_act]}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param], dispatcher: hybridep, cuda_graphs: partial}
