# Four racks. Layouts in powers of two use 64 of a rack's 72 GPUs.
device: gb200
devices: 256
scale_up: {size: 64}
