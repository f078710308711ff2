# Nodes of 8 MI300X, each a full mesh.
device: mi300x
devices: 64
