device: tpu-v5p
devices: 256
scale_up: {size: 256, shape: [4, 8, 8]}
