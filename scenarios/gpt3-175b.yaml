# Measured: 18.13 s a step (Korthikanti et al. 2022, Table 5).
name: GPT-3 175B on 64 A100
model: gpt3-175b
cluster: {device: a100-80gb, devices: 64, scale_out: {bandwidth: 200 Gb/s}}
layout: {tp: 8, pp: 8, vpp: 3, zero: 0, sequence_parallel: false}
training: {seq_len: 2048, global_batch: 64, precision: fp16, recompute: full}
software: {base: megatron-2022, attention: naive}
