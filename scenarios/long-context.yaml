name: DeepSeek-V3 at 128k on 1,024 GB200
model: deepseek-v3
cluster: {device: gb200, devices: 1024, scale_up: {size: 64}}
layout: {pp: 4, vpp: 2, cp: 16, cp_mode: alltoall, ep: 64}
training:
  seq_len: 131072
  global_batch: 256
  precision: mxfp8
  recompute: full
  keep: [attention_output]
  documents: documents/long-context.txt
software: {base: megatron-core, overlap: [dp_grad, dp_param, pp], dispatcher: hybridep}
