# Fitted to runs (1) on paper-chip with megatron-core: mean error 46.7% before, 0.2% after.
software:
  costs:
    launch_time: 272.2 us
    collective_launch_time: 87.5 us
    dispatch_launch_time: 432.3 us
    expert_launch_time: 6.684 us
    sync_time: 50.11 us
    action_time: 240.9 us
    step_overhead: 6735 us
    gemm_efficiency: 0.9598
    elementwise_efficiency: 0.6899
    collective_efficiency: 0.8012
