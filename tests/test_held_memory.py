"""Memory as the frameworks hold it: losses, fp16 and fp8, graphs, and the buffers of NCCL and DeepEP."""

import pytest
from core_cases import EXPERT_HIDDEN, HIDDEN, MOE, REALISTIC, SEQ, TOP_K, close, simulated, toy

import sim
from sim.analysis.reserved import pool_bytes
from sim.model.cuda_graphs import captured_modules, captures_iteration
from sim.pipeline.pipeline import Pipeline

MEGATRON = {"software.framework": "megatron"}


def saved_by_a_layer(scenario):
    return Pipeline(scenario).blocks[0][1].saved.usual


def pools(*layers, **keys):
    return pool_bytes(Pipeline(toy(MEGATRON, *layers, **keys)))


@pytest.mark.parametrize(
    ("loss", "bytes_a_logit"),
    [
        ("unfused", 6),
        ("eager", 8),
        ("eager-fp32", 12),
        ("native", 10),
        ("te", 4),
        ("compiled", 4),
        ("chunked", 10 / 8),
    ],
)
def test_each_loss_peaks_at_its_own_bytes_a_logit(loss, bytes_a_logit):
    """Beside TransformerEngine's 2 bytes, the head's backward pass holds their gradient."""
    buffers = simulated({"model.vocab": 2**18}, loss=loss).memory["buffers_bytes"]
    assert buffers == close(bytes_a_logit * SEQ * 2**18, 0.002)


@pytest.mark.parametrize(
    ("profile", "loss"), [("megatron-core", "native"), ("megatron-2022", "unfused"), ("pytorch", "compiled")]
)
def test_a_profile_has_its_frameworks_loss(profile, loss):
    assert sim.load("mixtral-8x7b", {"software": profile}).software.loss_kind == loss


def test_fp16_keeps_a_second_gradient_in_fp32():
    result = simulated(MEGATRON, precision="fp16", grad_dtype="fp16")
    states = sum(result.memory[f"{part}_bytes"] for part in ("weights", "gradients", "optimizer"))
    assert states == close((2 + 2 + 4 + 12) * result.params["total"])


def test_in_fp8_an_experts_activation_saves_16_bits_unless_the_stack_keeps_8():
    wide, narrow = (
        toy(MOE, {"software.fp8_activation_input": kept}, precision="fp8") for kept in (False, True)
    )
    assert saved_by_a_layer(wide) - saved_by_a_layer(narrow) == close(SEQ * TOP_K * 2 * EXPERT_HIDDEN)


def test_weights_that_are_gathered_in_16_bits_are_kept_cast_and_transposed_too():
    in_fp8, in_bf16 = (
        simulated(MEGATRON, {"software.fp8_param_gather": on}, precision="fp8").memory["weights_bytes"]
        for on in (True, False)
    )
    assert in_bf16 - in_fp8 == close(2 * 2 * (4 * HIDDEN**2 + 3 * HIDDEN * 2048))


@pytest.mark.parametrize(
    ("ffn", "fused_norm", "unfused_norm"),
    [
        ({"ffn_hidden": 1792}, 10_833_920, 12_931_072),
        ({"moe": {"experts": 8, "top_k": 2, "expert_hidden": 896}}, 12_974_080, 15_071_232),
        (
            {"moe": {"experts": 32, "top_k": 6, "expert_hidden": 192, "shared_hidden": 384}},
            16_222_208,
            18_319_360,
        ),
    ],
)
def test_the_pytorch_profile_saves_what_autograd_saves(ffn, fused_norm, unfused_norm):
    """The bytes were measured on torch 2.13, by benchmarks/conformance_torch.py."""
    job = {"model": {"kv_heads": 2} | ffn, "software": "pytorch", "training.seq_len": 512}
    assert saved_by_a_layer(toy(job)) == close(fused_norm, 0.01)
    assert saved_by_a_layer(toy(job, {"software.fused": []})) == close(unfused_norm, 0.01)


def test_each_process_group_of_several_ranks_has_nccl_buffers():
    each = {"software.costs.communicator_memory": "100 MB"}
    assert pools(each) == 0
    assert pools(each, devices=8, tp=2, pp=2) == 3 * 100e6
    assert (
        pools(each, MOE, devices=8, ep=2, dp_shard=4) == 5 * 100e6
    )  # ep, and two kinds of shard and replica


def test_pools_decide_what_fits():
    peak = simulated(REALISTIC, devices=2).memory["peak_bytes"]
    room = REALISTIC | {"cluster.device.memory": f"{peak + 1e9} B"}
    sizes = ({"software.costs.communicator_memory": size} for size in ("0.9 GB", "1.1 GB"))
    assert [simulated(room, size, devices=2).memory["fits"] for size in sizes] == [True, False]


def test_deepep_queues_256_tokens_for_each_rank_and_channel_of_a_node():
    assert pools(MOE, devices=8, ep=8, dispatcher="deepep") == 10 * 8 * 256 * (2 * HIDDEN + 2048)


def test_hybridep_has_room_for_every_token_of_the_group():
    assert pools(MOE, devices=8, ep=8, dispatcher="hybridep") == 8 * SEQ * 2 * HIDDEN


def test_graphs_keep_a_copy_of_each_layers_input_and_a_pool_of_temporaries():
    graphs = {"software.cuda_graphs": "partial"}
    assert saved_by_a_layer(toy(MEGATRON, graphs)) - saved_by_a_layer(toy(MEGATRON)) == 2 * SEQ * HIDDEN
    assert pools(graphs) == 2 * SEQ * (HIDDEN + 2 * 2048)  # the input and output of the widest GEMM
    nothing = graphs | {"software.cuda_graph_modules": ["moe_router"]}
    assert (saved_by_a_layer(toy(MEGATRON, nothing)), pools(nothing)) == (saved_by_a_layer(toy(MEGATRON)), 0)


def test_a_graph_saves_the_launches_of_its_own_modules_alone():
    host = (
        REALISTIC | MOE | MEGATRON | {"software.costs.launch_time": "1 ms", "software.cuda_graphs": "partial"}
    )
    lists = ["moe_router"], ["moe_router", "moe_preprocess"], ["attn", "moe_router", "moe_preprocess"]
    times = [simulated(host, {"software.cuda_graph_modules": each}).step_time_s for each in lists]
    assert simulated(host, {"software.cuda_graphs": "none"}).step_time_s > times[0] > times[1] > times[2]


def test_a_full_graph_of_a_dropless_moe_needs_hybridep():
    full = MOE | MEGATRON | {"software.cuda_graphs": "full"}
    assert captures_iteration(toy(full, dispatcher="hybridep"))
    assert captures_iteration(toy(full, capacity_factor=1, pad=True))
    assert captured_modules(toy(full)) == ("attn", "mlp", "moe_router", "moe_preprocess")
    result = simulated(full, REALISTIC)
    assert any("dropless" in sentence for sentence in (*result.assumptions, *result.warnings))
    with pytest.raises(sim.ScenarioError, match="no graph can hold a dropless moe"):
        toy(MOE, {"software.cuda_graphs": "partial", "software.cuda_graph_modules": ["moe"]})


@pytest.mark.parametrize(
    ("device", "gib"), [("h100", 79.2), ("h800", 79.2), ("h200", 139.8), ("b200", 178.4)]
)
def test_a_device_offers_the_memory_that_pytorch_reports(device, gib):
    assert sim.load("mixtral-8x7b", {"cluster.device": device}).cluster.device.memory == close(gib * 2**30)


def test_routing_is_typical_unless_a_file_says_otherwise():
    assert toy(MOE, {"routing": None}).routing.load == "typical"
    assert toy(MOE).routing.load == "balanced"
