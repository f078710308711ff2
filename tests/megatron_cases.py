"""Scenarios for Megatron's export. benchmarks/conformance.py puts the same ones to Megatron itself."""

import random
from contextlib import suppress
from typing import get_args

from hybrid_cases import INDEXER, MIXERS, made_of

import sim
from sim.formats.megatron import export_megatron
from sim.formats.megatron.flags import Flags
from sim.formats.megatron.job_keys import software_preset
from sim.spec.software import GraphModule, Overlap
from sim.spec.training import Recomputable, Tensor

MLA = {"kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 32}
YARN = {"scaling": "yarn", "factor": 40, "original_positions": 4096, "mscale": 1, "mscale_all_dim": 1}
JOB = {
    "model": "mixtral-8x7b",
    "cluster": {"device": "h100", "devices": 16},
    "training": {"seq_len": 128, "global_batch": 64},
}

DENSE = {"model": "llama-3-8b"}
BIASES = {"model.qkv_bias": True, "model.output_bias": True, "model.ffn_bias": True}
UNGROUPED = {"software.grouped_gemm": False}
SHARED = {"model.moe.shared_hidden": 256}
PADDED = {"routing.capacity_factor": 1.25, "routing.pad": True}
EP_OVERLAP = {"layout.ep": 2, "software.overlap": ["ep"]}
GRAPHS = {"software.cuda_graphs": "partial"}
DEEPEP = {"layout.ep": 8, "software.dispatcher": "deepep"}
LOCAL = {"software": {"base": "megatron-2022", "attention": "naive", "grouped_gemm": False}}
UNSHARDED_TOKENS = DENSE | {"layout.tp": 2, "layout.sequence_parallel": False}
DELTA_NET = made_of("delta-net", "attention")
MAMBA = made_of("mamba", "none", "attention", "none") | {"model.ffns": ["none", "moe"]}
UNFUSED_ROPE = {
    "software.fused": [each for each in software_preset("megatron-core")["fused"] if each != "rope"]
}
SPARSE = made_of("sparse") | {"model.mla": MLA} | UNFUSED_ROPE
FP8 = {"training.precision": "fp8"}
MUON = {"training.optimizer": "muon"}
QKV = ["q_proj", "k_proj", "v_proj"]
WHOLE_LAYERS = {"training.offload": {"activations": ["all"], "layers": 2}}
OFFLOADED_ACT = {"training.offload.activations": ["moe_act"]}
OFFLOADED_STATE = {"training.offload.optimizer": 0.5}

# For each rule, by its name, a change to JOB that breaks that rule alone.
BREAKS = {
    "four_norms": {"model.norms_per_layer": 4},
    "chunked_window": {"model.window": {"size": 32, "chunked": True}},
    "some_biases": {"model.output_bias": True},
    "mla_qk_norm": {"model.mla": MLA, "model.qk_norm": True},
    "mtp_positions": {"model.mtp_layers": 1, "model.position_embeddings": 128},
    "short_position_table": {"model.position_embeddings": 127},
    "softmax_expert_bias": {"model.moe.expert_bias": True},
    "shared_expert_biases": SHARED | BIASES | UNGROUPED,
    "placement": {"layout.ep": 2, "routing.placement": "round-robin"},
    "redundant_experts": {"layout.ep": 2, "routing.redundant_experts": 2},
    "tpu": {"cluster.device": "tpu-v5p"},
    "vocab_split": {"layout.tp": 2, "model.vocab": 32001},
    "ffn_split": {"layout.tp": 2, "model.moe.shared_hidden": 255},
    "expert_biases_split": BIASES | UNGROUPED | {"layout.etp": 2},
    "partition_activations": {"layout.partition_activations": True, "training.recompute": "full"},
    "cp_attention": {"layout.cp": 2, "software.attention": "naive"},
    "cp_ring_window": {"layout.cp": 2, "model.window": {"size": 32}},
    "cp_kv_heads": {"layout": {"tp": 4, "cp": 4, "cp_mode": "alltoall"}},
    "schedule": {"layout": {"pp": 2, "schedule": "dualpipe"}},
    "interleaving_two_ranks": {"layout": {"pp": 2, "vpp": 2}},
    "order": {"layout.order": "dp-tp"},
    "no_reshard": {"layout": {"zero": 3, "pp": 2}},
    "prefetch_layers": {"layout": {"zero": 3, "prefetch_layers": 2}},
    "grad_dtype": {"training.grad_dtype": "fp16"},
    "reduce_dtype": {"training.reduce_dtype": "bf16"},
    "narrow_moments": {"training.optimizer": "adamw-bf16", "layout.zero": 0},
    "sharded_sgd": {"training.optimizer": "sgd-momentum"},
    "moe_act_ungrouped": UNGROUPED | {"training.recompute": ["moe_act"]},
    "mla_up_proj_without_mla": {"training.recompute": ["mla_up_proj"]},
    "shared_experts_overlapped": SHARED
    | {"training.recompute": ["shared_experts"], "software.overlap": ["shared_expert"]},
    "pp_overlap": {"layout.pp": 2, "software.overlap": ["pp"]},
    "tp_overlap": UNSHARDED_TOKENS | {"software.overlap": ["tp"]},
    "dp_param_overlap": {"software.overlap": ["dp_param"]},
    "fsdp_overlap": {"layout.zero": 3, "software.overlap": ["dp_grad"]},
    "ep_overlap_pipeline": EP_OVERLAP | {"layout.pp": 2},
    "ep_overlap_allgather": EP_OVERLAP | {"software.dispatcher": "allgather"},
    "ep_overlap_shared": EP_OVERLAP | SHARED | {"software.overlap": ["ep", "shared_expert"]},
    "ep_overlap_recompute": EP_OVERLAP | {"training.recompute": ["moe"]},
    "ep_overlap_fp32": EP_OVERLAP | {"training.precision": "fp32", "software.attention": "naive"},
    "ep_overlap_mtp": EP_OVERLAP | {"model.mtp_layers": 2},
    "ep_overlap_graphs": EP_OVERLAP | GRAPHS | PADDED,
    "ep_overlap_fsdp": EP_OVERLAP | GRAPHS | {"layout.zero": 2, "software.overlap": ["ep", "dp_grad"]},
    "shared_overlap_allgather": SHARED
    | {"software.overlap": ["shared_expert"], "software.dispatcher": "allgather"},
    "deepep_pad": DEEPEP | PADDED,
    "deepep_ranks": DEEPEP | {"layout.ep": 1},
    "deepep_dtype": DEEPEP | {"training.precision": "fp16"},
    "fp8_dispatch": DEEPEP | {"software.dispatch_dtype": "fp8"},
    "dispatch_dtype": {"software.dispatch_dtype": "fp32"},
    "graphs_full_recompute": GRAPHS | {"training.recompute": "full"},
    "graphs_dropout": GRAPHS | {"model.dropout": True, "training.recompute": "selective"},
    "graphs_moe_and_router": GRAPHS | PADDED | {"software.cuda_graph_modules": ["moe", "moe_router"]},
    "graphs_one_expert": GRAPHS | {"model.moe.experts": 1, "model.moe.top_k": 1},
    "graphs_router_recomputed": GRAPHS | {"training.recompute": ["moe"]},
    "graphs_dropping": GRAPHS | {"routing.capacity_factor": 1.25},
    "full_graph_dropless": {"software.cuda_graphs": "full"},
    "profile": {"software": "pytorch"},
    "framework": {"software.framework": "pytorch"},
    "exact": {"software.exact": True},
    "all_reduce": {"software.all_reduce": "tree"},
    "async_tp_gradient": {"software.async_tp_gradient": False},
    "scatter_pipeline_sends": {"software.scatter_pipeline_sends": True},
    "fixed_fusions": {"software.fused": []},
    "yarn_fusion": {"model.rope": YARN},
    "grouped_biases": BIASES,
    "te_loss": {"software.loss": "te"},
    "other_loss": {"software.loss": "chunked"},
    "fp8_activation_input": {"training.precision": "fp8", "software.fp8_activation_input": True},
    "fp32_flash": {"training.precision": "fp32"},
    "local_flash": DENSE | {"software": "megatron-2022"},
    "local_kernels": LOCAL | {"training.precision": "fp8"},
    "local_rms_norm": LOCAL | {"layout.tp": 2},
    "one_hot_dispatch": PADDED | {"software.one_hot_dispatch": True},
    "kda": made_of("kda"),
    "compressed": made_of("compressed"),
    "attention_residuals": {"model.attention_residual_block": 4},
    "full_layer_heads": {"model.window": {"size": 32, "full_every": 2, "full_head_dim": 256}},
    "branch_norms": SHARED | {"model.moe.branch_norms": True},
    "gated_mla": {"model.mla": MLA, "model.attention_gate": True},
    "mla_no_rope": {"model.mla": MLA, "model.no_rope": True},
    "hyper_connections_excluded": {"model.hyper_connections": 4, "layout.pp": 2},
    "hyper_connections": {"model.hyper_connections": 4},
    "latent_shared_overlap": SHARED | {"model.moe.latent": 64, "software.overlap": ["shared_expert"]},
    "local_layers": LOCAL | DELTA_NET,
    "delta_net_heads": DELTA_NET | {"model.delta_net.value_heads": 6},
    "hybrid_delta_net_heads": made_of("delta-net", "none")
    | {"model.ffns": ["none", "moe"], "model.delta_net.value_heads": 6},
    "delta_net_mtp": DELTA_NET | {"model.layers": 3, "model.mtp_layers": 1},
    "recomputed_scan": DELTA_NET | {"training.recompute": "selective"},
    "mamba_conv": MAMBA | {"model.mamba.conv": 3},
    "mamba_groups": MAMBA | {"model.mamba.groups": 3},
    "mamba_fp8": MAMBA | FP8 | {"model.mamba.heads": 8},
    "hybrid_halves": made_of("mamba", "attention"),
    "hybrid_ep_overlap": MAMBA | EP_OVERLAP,
    "sparse_without_mla": made_of("sparse", "attention"),
    "sparse_blocks": SPARSE | {"model.indexer.block": 32},
    "sparse_biases": SPARSE | BIASES | UNGROUPED,
    "sparse_rope_fusion": made_of("sparse") | {"model.mla": MLA},
    "sparse_cp": SPARSE
    | {
        "model.mixers": ["sparse", "none", "attention", "none"],
        "model.ffns": ["none", "moe"],
        "layout.cp": 2,
    },
    "index_sharing": SPARSE | made_of("sparse", "sparse-shared", "sparse"),
    "index_across_stages": SPARSE | made_of("sparse", "sparse-shared", "sparse-shared") | {"layout.pp": 2},
    "bf16_layers": FP8 | {"training.bf16_layers": [0, 17], "layout.pp": 2},
    "precision_of": FP8 | {"training.precision_of": {"attention": "bf16"}},
    "mtp_precision": FP8 | {"training.bf16_layers": [0, 1], "model.mtp_layers": 1},
    "fp8_attention": FP8 | {"training.fp8_attention": True},
    "muon_fsdp": MUON | {"layout.zero": 3},
    "muon_fp16": MUON | {"training.precision": "fp16"},
    "muon_instances": MUON | {"layout.dp_shard": 8},
    "keep": {"training.recompute": "full", "training.keep": ["attention_output"]},
    "per_op": {"training.recompute": "per-op"},
    "offload_last_layer": {"training.offload.activations": ["all"]},
    "offload_hybrid": MAMBA | WHOLE_LAYERS,
    "offload_all_excluded": WHOLE_LAYERS | {"layout.pp": 2},
    "offload_tensors": {"training.offload.activations": ["q_proj"]},
    "offload_some_layers": OFFLOADED_ACT | {"training.offload.layers": 2},
    "offload_linear_mixer": DELTA_NET | {"training.offload.activations": QKV},
    "offload_recomputed_layer": OFFLOADED_ACT | {"training.recompute": "full"},
    "offload_attention_output": {"training.offload.activations": ["attention_output"]},
    "offload_recomputed_moe": OFFLOADED_ACT | {"training.recompute": ["moe"]},
    "offload_moe_graph": OFFLOADED_ACT | GRAPHS | PADDED,
    "offload_local": OFFLOADED_ACT | LOCAL,
    "offload_sgd": OFFLOADED_STATE | {"training.optimizer": "sgd-momentum", "layout.zero": 0},
    "offload_fp8_weights": OFFLOADED_STATE | FP8,
    "offload_unsharded": OFFLOADED_STATE | {"layout.zero": 0},
    "offload_narrow_moments": OFFLOADED_STATE | {"training.optimizer": "adamw-bf16"},
}


def assert_flags(export, expected):
    """`expected` is a command line, in which a flag that must be absent is written --!flag."""
    written, words = Flags.from_words(export.argv).values, expected.split()
    absent = {word.removeprefix("--!") for word in words if word.startswith("--!")}
    present = Flags.from_words(word for word in words if not word.startswith("--!")).values
    assert {name: written.get(name) for name in present} == present
    assert not absent & written.keys()


class Dice(random.Random):
    def pick(self, *choices):
        return self.choice(choices)

    def rarely(self, usual, *others):
        """Mostly the usual value, so that a scenario of many keys still has a fair chance to run."""
        return usual if self.random() < 0.88 else self.choice(others)

    def some(self, kind, most):
        return self.sample(get_args(kind), self.randint(1, most))


def draw_model(dice):
    pick, rarely = dice.pick, dice.rarely
    moe = {
        "experts": pick(8, 32),
        "top_k": pick(1, 2, 4),
        "expert_hidden": 128,
        "shared_hidden": pick(0, 256),
    }
    moe |= pick({}, {"dense_layers": 2}, {"dense_at": [1, 3, 6]}) | pick({}, {"groups": 4, "top_groups": 2})
    moe |= pick(
        {"aux_loss_coeff": 0.01},
        {"normalize_top_k": False, "shared_gate": True},
        {"score_function": "sigmoid", "expert_bias": True, "scaling_factor": 2.5},
        {"score_function": "sigmoid", "aux_loss_coeff": 1e-4, "seq_aux_loss": True},
    )
    grouped = {"kv_heads": pick(1, 2, 4), "head_dim": 64, "qk_norm": pick(True, False)}
    windows = {"size": 32}, {"size": 32, "full_every": 2}, {"size": 32, "full_at": [0, 5]}
    latent = {"mla": MLA | {"q_lora_rank": pick(None, 96)}, "rope": pick({}, YARN | {"theta": 5e4})}
    scalings = YARN, {"scaling": "linear", "factor": 4}, {"scaling": "llama3", "factor": 8}
    return {
        "layers": pick(8, 8, 11), "hidden": 256, "heads": 8, "ffn_hidden": 640, "vocab": pick(1024, 1000),
        "gated": pick(True, False), "tied_embeddings": pick(True, False), "dropout": rarely(False, True),
        "norm": pick("rms", "layer"), "norm_epsilon": pick(1e-5, 1e-6), "moe": pick(None, moe, moe),
        "window": pick(None, None, None, pick(*windows)), "mtp_layers": pick(0, 0, 1, rarely(0, 2)),
        "rope": {"theta": pick(1e4, 5e5), "percent": pick(1, 0.5)} | pick({}, {}, pick(*scalings)),
        **pick({}, grouped, latent), **rarely({}, {"position_embeddings": 512}),
        **pick({}, {"qkv_bias": True}, rarely({}, {"qkv_bias": True, "output_bias": True, "ffn_bias": True})),
    }  # fmt: skip


def draw_layers(dice, model):
    """A drawn model with some of the newer layers."""
    pick, rarely, moe = dice.pick, dice.rarely, model["moe"]
    latent = {"mla": MLA | {"q_lora_rank": 96}, "indexer": INDEXER, "rope": {}, "qk_norm": False}
    shared = ["sparse", "sparse-shared"], ["sparse"] * 3 + ["sparse-shared"] * (model["layers"] - 3)
    halves = {"ffns": ["none", "moe", "none", "mlp"][: pick(2, 4)] if moe else ["none", "mlp"]}
    layers = pick(
        MIXERS["delta-net"] | {"mixers": ["delta-net"] * pick(1, 3) + ["attention"] * pick(1, 1, 2)},
        latent | {"mixers": pick(["sparse"], *shared), "window": None},
        MIXERS["mamba"] | halves | {"mixers": ["mamba", "none", "attention", "none"]},
        MIXERS["delta-net"] | latent | halves | {"mixers": ["delta-net", "none", "sparse", "none"]},
        rarely({}, MIXERS["mamba"] | {"mixers": ["mamba", "attention"]}, MIXERS["kda"] | {"mixers": ["kda"]}),
    )
    if moe:
        moe = (
            moe
            | {"latent": pick(None, 64)}
            | ({"dense_layers": 0, "dense_at": []} if "ffns" in layers else {})
        )
    return model | layers | {
        "moe": moe, "attention_gate": pick(False, False, True), "no_rope": pick(False, False, True),
        "mtp_shared": model["mtp_layers"] > 0 and pick(True, False), "hyper_connections": rarely(1, 4),
    }  # fmt: skip


def draw_recipes(dice, training):
    """Drawn keys of `training` with some of the newer recipes."""
    pick, rarely = dice.pick, dice.rarely
    tensors = pick(["layer_input"], QKV, [*QKV, "attention_output"], ["expert_fc1", "moe_act"], ["moe_act"])
    offloads = {"activations": ["all"], "layers": 3}, {"activations": rarely(tensors, dice.some(Tensor, 3))}
    precision = pick(training["precision"], "fp8-blockwise", "mxfp8", "nvfp4")
    parts = [{"head": "mxfp8"}] * (precision == "mxfp8") + [{"mtp": "bf16"}] * (precision == "nvfp4")
    return training | {
        "precision": precision, "bf16_layers": pick([0, 0], [0, 0], [1, 0], [1, 3]),
        "precision_of": rarely(pick({}, *parts), {"attention": "bf16"}),
        "optimizer": pick(training["optimizer"], training["optimizer"], "muon"),
        "offload": pick({}, pick(*offloads)) | pick({}, {}, {"optimizer": pick(0.5, 1)}),
        "documents": pick(None, 48),
    }  # fmt: skip


def draw_layout(dice, model):
    pick, rarely = dice.pick, dice.rarely
    layout = {
        "tp": pick(1, 2, 4), "cp": pick(1, 1, 2), "zero": pick(0, 1, 1, 2, 3),
        "cp_mode": pick("ring", "alltoall", "allgather"), "reshard_after_forward": rarely(True, None, False),
        "sequence_parallel": rarely(None, False), "dp_shard": pick(None, None, 1, 2),
    }  # fmt: skip
    interleaved = {"pp": pick(2, 4), "vpp": 2, "microbatch_group": pick(None, None, 4, 6)}
    uneven = {"pp": 4, "stage_layers": [0, 4, model["layers"] - 5, 1]}
    other = {"pp": 2, "schedule": pick("gpipe", "zb-h1", "zb-v", "dualpipe", "dualpipe-v")}
    layout |= rarely(pick({}, {"pp": 2}, interleaved, interleaved, uneven), other)
    if model["moe"]:
        return layout | {"ep": pick(1, 2, 4, 8), "etp": pick(1, 1, 2)}
    return layout | {"order": pick("tp", "tp-cp-ep-pp")}


def draw_software(dice, layout):
    pick, rarely = dice.pick, dice.rarely
    usual = ["dp_grad", "dp_param", *["pp"] * ("vpp" in layout)]
    core = {"attention": rarely("flash", "naive"), "portable_attention": pick(True, False)}
    return {
        **rarely({"base": "megatron-core", "grouped_gemm": rarely(True, False)} | core, LOCAL["software"]),
        "overlap": pick(usual, usual, usual + dice.some(Overlap, 3), dice.some(Overlap, 4)),
        "dispatcher": pick("alltoall", "allgather", "deepep", "hybridep"),
        "cuda_graphs": pick("none", "none", "none", "partial", "partial", "full"),
        "cuda_graph_modules": pick([], dice.some(GraphModule, 3)), "clip_gradients": pick(True, False),
        "loss": rarely(pick(None, "unfused", "native"), "te", "chunked"),
        "dispatch_dtype": rarely(None, "fp8"),
        "fp8_param_gather": pick(True, False), "fp8_activation_input": rarely(False, True),
    }  # fmt: skip


def draw_document(dice, newer):
    pick, rarely = dice.pick, dice.rarely
    model = draw_model(dice)
    model = draw_layers(dice, model) if newer else model
    layout = draw_layout(dice, model)
    precision = rarely(pick("bf16", "bf16", "fp8", "fp8", "fp16"), "fp32")
    training = {
        "seq_len": 128, "global_batch": pick(64, 80, 96), "micro_batch": pick(1, 2), "precision": precision,
        "grad_dtype": pick("fp32", "fp16" if precision == "fp16" else "bf16"), "tokens": pick(None, 10**9),
        "reduce_dtype": pick(None, "bf16", "fp32") if layout["zero"] > 1 else rarely(None, "bf16"),
        "recompute": pick("none", "none", "selective", "full", dice.some(Recomputable, 3)),
        "optimizer": rarely(pick("adamw", "adamw", "adamw-bf16"), "adamw-8bit", "sgd-momentum"),
    }  # fmt: skip
    routing = pick({}, {"load": "balanced"}, {"load": "zipf", "exponent": 0.5})
    routing |= pick({}, {}, {"capacity_factor": 1.25, "pad": pick(True, True, False)})
    cluster = {"device": pick("h100", "a100-80gb", "b200", "gb200"), "devices": pick(16, 32)}
    cluster |= pick({}, {"scale_out": {"bandwidth": "100 Gb/s"}})
    sections = {
        "model": model,
        "layout": layout,
        "training": draw_recipes(dice, training) if newer and pick(True, True, False) else training,
        "software": draw_software(dice, layout),
    }
    if "indexer" in model and rarely(True, False):
        sections["software"]["fused"] = UNFUSED_ROPE["software.fused"]
    return sections | {"routing": routing, "cluster": cluster, "seed": dice.randrange(3)}


def draw_scenario(seed, runnable=False):
    """A valid scenario; if `runnable`, one whose export lists no obstacle.

    Half of the seeds draw from the newer layers and recipes too.
    """
    dice = Dice(seed)
    while True:
        with suppress(sim.ScenarioError):
            scenario = sim.load(draw_document(dice, newer=seed % 4 > 1))
            if not (runnable and export_megatron(scenario).cannot_run):
                return scenario
