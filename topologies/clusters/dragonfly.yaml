# 64 H100 on a dragonfly. Copy graphs/dragonfly.yaml to describe a network of your own.
device: h100
devices: 64
graph: graphs/dragonfly.yaml
