# Nodes of 8 H100 on a rail-optimised fabric with full bisection.
device: h100
devices: 256
scale_out: {kind: rail, nodes_per_leaf: 32}
