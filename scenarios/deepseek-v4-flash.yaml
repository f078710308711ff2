# Compressed attention and hyper-connections, in MXFP8 with Muon. The layout is an example.
name: DeepSeek-V4-Flash on 128 GB300
model: deepseek-v4-flash
cluster: {device: gb300, devices: 128}
layout: {ep: 64}
training: {seq_len: 4096, global_batch: 2048, precision: mxfp8, optimizer: muon}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param], dispatcher: hybridep, cuda_graphs: partial}
