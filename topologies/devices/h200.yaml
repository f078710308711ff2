# NVIDIA H200 SXM: an H100 with more and faster memory
name: h200
base: h100
memory: 141 GiB
memory_bandwidth: 4.8 TB/s
provenance:
  datasheet: Peaks, memory and its bandwidth, L2 cache, compute units and NVLink.
  measured: Kernel curves, from NVIDIA's aiconfigurator tables.
  assumed: The H100's backward attention, latencies and NIC.
  curves_from: h200
