# Mamba-2, attention and experts, each a layer of its own, in MXFP8. The layout is an example.
name: Nemotron 3 Nano on 8 GB300
model: nemotron-3-nano
cluster: {device: gb300, devices: 8}
layout: {ep: 8}
training: {seq_len: 8192, global_batch: 512, micro_batch: 2, precision: mxfp8}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param], dispatcher: hybridep, cuda_graphs: partial}
