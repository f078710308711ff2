name: Mixtral 8x7B on 64 H100
model: mixtral-8x7b
cluster: {device: h100, devices: 64}
layout: {pp: 4, vpp: 8, ep: 8}
training: {seq_len: 4096, global_batch: 256}
routing: {load: typical}
software: {base: megatron-core, overlap: [dp_grad, dp_param, pp]}
