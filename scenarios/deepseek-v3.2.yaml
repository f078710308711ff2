# Sparse attention at a length where it pays. The layout is an example.
name: DeepSeek-V3.2 at 64k on 256 GB300
model: deepseek-v3.2
cluster: {device: gb300, devices: 256}
layout: {pp: 4, vpp: 4, cp: 8, ep: 64, cp_mode: allgather}
training: {seq_len: 65536, global_batch: 256, precision: mxfp8, recompute: full}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param], dispatcher: hybridep, cuda_graphs: partial}
