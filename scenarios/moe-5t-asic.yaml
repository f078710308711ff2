base: moe-5t-gpu.yaml
name: 5T MoE on 8,192 low-bandwidth ASICs
cluster: {device: asic-lowbw}
software: static-graph
