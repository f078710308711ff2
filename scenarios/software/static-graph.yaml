# A compiler for static shapes, as on an ASIC: fused, with no host in the loop. Nothing here was measured.
# Kernels and collectives keep Megatron-Core's efficiencies, so that a chip does not win by its software alone.
base: megatron-core
name: static-graph
framework: generic
cuda_graphs: full
costs:
  step_overhead: 0 us
  runtime_memory: 1 GiB
  communicator_memory: 0 MiB
  fragmentation: 0
