# Layout from the DeepSeek-V3 technical report. Measured: 19.926 s a step (Insights into DeepSeek-V3, Table 4).
name: DeepSeek-V3 on 2,048 H800
model: deepseek-v3
cluster: {device: h800, devices: 2048}
layout:
  pp: 16
  ep: 64
  schedule: dualpipe
  stage_layers: [4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 1]  # assumed; the last also holds MTP and the head
training:
  seq_len: 4096
  global_batch: 15360
  precision: fp8
  optimizer: adamw-bf16
  recompute: [layernorm, mla_up_proj, moe_act]
  tokens: 14.8T
routing: {load: typical}
software:
  base: megatron-core
  overlap: [pp, ep]
  dispatcher: deepep
  dispatch_dtype: fp8
  fp8_activation_input: true
  loss: compiled  # assumed; the run used DeepSeek's own framework, not Megatron's loss
