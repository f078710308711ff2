# Replays a routing trace. This one is synthetic, not recorded: 4 steps of 2 micro-batches on 4 layers.
# Give your own with --set routing.trace=FILE, and compare the remedies with: stepsim routing replay
name: OLMoE on 32 H100, replaying a synthetic trace
model: olmoe-1b-7b
cluster: {device: h100, devices: 32}
layout: {ep: 16}
training: {seq_len: 4096, global_batch: 512, micro_batch: 2}
routing: {trace: traces/synthetic-olmoe.csv}
software: {base: megatron-core, dispatcher: deepep}
