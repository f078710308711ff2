# Fitted to runs (1) on paper-chip with megatron-core: mean error 45.0% before, 0.2% after.
software:
  costs:
    launch_time: 252.5 us
    collective_launch_time: 62.58 us
    dispatch_launch_time: 1184 us
    expert_launch_time: 9.293 us
    sync_time: 50.13 us
    action_time: 203.7 us
    step_overhead: 6980 us
    gemm_efficiency: 0.9608
    elementwise_efficiency: 0.6698
    collective_efficiency: 0.7525
