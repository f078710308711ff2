"""The memory that a device needs beside what PyTorch's allocator hands out, in bytes."""

from sim.hardware.kernel import Amount
from sim.model.cuda_graphs import captures_iteration, is_graphed
from sim.model.dispatcher import deduplicates
from sim.pipeline.pipeline import Pipeline
from sim.spec.scenario import Scenario

# DeepEP's default buffers: 20 SMs make 10 channels, and a token has room for 128 choices and scales.
DEEPEP_CHANNELS, DEEPEP_NODE, DEEPEP_TOKEN_EXTRA, DEEPEP_RDMA_TOKENS = 10, 8, 128 * 16, 128
DEEPEP_NVLINK_TOKENS = {8: 256, 64: 288, 96: 480, 128: 560, float("inf"): 720}  # up to so many ranks


def reserved(scenario: Scenario, allocated: Amount, pools: float = 0.0) -> Amount:
    """All that a device needs: the allocated bytes with fragmentation, the runtime's own, and `pools`."""
    costs = scenario.software.costs
    return (
        allocated
        if scenario.software.exact
        else allocated * (1 + costs.fragmentation) + costs.runtime_memory + pools
    )


def fits(scenario: Scenario, allocated: Amount, pools: float = 0.0) -> Amount:
    """Whether a device can allocate this many bytes beside its `pools`."""
    return reserved(scenario, allocated, pools) <= scenario.cluster.device.memory


def pool_bytes(pipeline: Pipeline) -> float:
    """The buffers of NCCL and DeepEP, and the private pool of CUDA graphs."""
    scenario, layout = pipeline.scenario, pipeline.scenario.layout
    replicas = scenario.shard_replicas
    groups = [layout.tp, layout.cp, layout.pp, scenario.dp * layout.cp // replicas, replicas]
    if scenario.model.moe:
        groups += [layout.ep, layout.etp, scenario.expert_dp // replicas, replicas]
    size = sum(ranks > 1 for ranks in groups) * scenario.software.costs.communicator_memory
    if scenario.software.framework == "generic":
        return size
    if scenario.software.cuda_graphs != "none":
        # Eager kernels cannot reuse the temporaries that a layer has in the graphs' pool.
        layers = {each.block for stage in pipeline.stages for each in stage if each.layer >= 0}
        captured = (each for each in layers if captures_iteration(scenario) or is_graphed(each.forward))
        size += max((each.working.usual for each in captured), default=0.0)
    return size + _dispatcher_bytes(scenario)


def _dispatcher_bytes(scenario: Scenario) -> float:
    ranks, token = scenario.layout.ep * scenario.layout.etp, 2 * scenario.model.expert_width
    if scenario.layout.ep == 1 or not deduplicates(scenario):
        return 0.0
    if scenario.software.dispatcher == "hybridep":  # room for every token of the group on one rank
        return ranks * scenario.local_tokens * token
    queued = next(tokens for most, tokens in DEEPEP_NVLINK_TOKENS.items() if ranks <= most)
    tokens = (
        min(ranks, DEEPEP_NODE) * queued
        + (ranks > DEEPEP_NODE) * (ranks // DEEPEP_NODE) * 2 * DEEPEP_RDMA_TOKENS
    )
    return DEEPEP_CHANNELS * tokens * (token + DEEPEP_TOKEN_EXTRA)
