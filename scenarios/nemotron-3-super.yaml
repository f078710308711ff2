# Mamba-2 and latent experts, in NVFP4. The layout is an example.
name: Nemotron 3 Super on 64 GB300
model: nemotron-3-super
cluster: {device: gb300, devices: 64}
layout: {ep: 64}
training: {seq_len: 8192, global_batch: 512, precision: nvfp4}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param], dispatcher: hybridep, cuda_graphs: partial}
