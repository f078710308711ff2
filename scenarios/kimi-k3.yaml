# KDA, latent experts and attention residuals, in MXFP8 with Muon. The layout is an example.
name: Kimi K3 on 512 GB300
model: kimi-k3
cluster: {device: gb300, devices: 512}
layout: {pp: 8, vpp: 3, ep: 64}
training: {seq_len: 4096, global_batch: 4096, precision: mxfp8, optimizer: muon, recompute: full}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param], dispatcher: hybridep, cuda_graphs: partial}
