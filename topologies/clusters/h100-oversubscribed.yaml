# A fat tree whose leaves hold 4 nodes and have a quarter of their bandwidth upwards.
device: h100
devices: 256
scale_out: {kind: fat-tree, nodes_per_leaf: 4, oversubscription: 4}
