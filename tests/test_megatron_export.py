import random
import shlex
from typing import get_args

import pytest

import sim
from sim.formats.megatron import export_megatron, import_megatron
from sim.spec.software import Overlap

MLA = {"kv_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16, "v_head_dim": 32}
JOB = {
    "model": "mixtral-8x7b",
    "cluster": {"device": "h100", "devices": 16},
    "training": {"seq_len": 128, "global_batch": 64},
}


def draw_model(pick):
    moe = {"experts": 8, "top_k": 2, "expert_hidden": 128, "shared_hidden": pick(0, 256)}
    moe |= pick({}, {"dense_layers": 2}, {"dense_at": [1, 3, 6]}) | pick({}, {"groups": 4, "top_groups": 2})
    grouped = {"kv_heads": 2, "head_dim": 64, "qk_norm": True}
    return {
        "layers": 8, "hidden": 256, "heads": 8, "ffn_hidden": 640, "vocab": pick(1024, 1000),
        "gated": pick(True, False), "tied_embeddings": pick(True, False), "dropout": pick(True, False),
        "norm": pick("rms", "layer"), "moe": pick(None, moe, moe),
        "window": pick(None, {"size": 32}, {"size": 32, "full_every": 2}, {"size": 32, "full_at": [0, 5]}),
        **pick({}, grouped, {"mla": MLA | {"q_lora_rank": pick(None, 96)}}),
        **pick({}, {"qkv_bias": True}, {"qkv_bias": True, "output_bias": True, "ffn_bias": True}),
        **pick({}, {"mtp_layers": 1}, {"position_embeddings": 512}),
    }  # fmt: skip


def draw_scenario(seed):
    """One that Megatron can run."""
    generator = random.Random(seed)

    def pick(*choices):
        return generator.choice(choices)

    while True:
        model = draw_model(pick)
        layout = {
            "tp": pick(1, 2),
            "cp": pick(1, 2),
            "zero": pick(0, 1, 2, 3),
            "cp_mode": pick("ring", "alltoall", "allgather"),
        }
        layout |= pick({}, {"pp": 2}, {"pp": 2, "vpp": 2}, {"pp": 4, "stage_layers": [0, 4, 3, 1]})
        layout |= (
            {"ep": pick(1, 2), "etp": pick(1, 2)} if model["moe"] else {"order": pick("tp", "tp-cp-ep-pp")}
        )
        training = JOB["training"] | {
            "micro_batch": pick(1, 2), "precision": pick("bf16", "fp16", "fp8", "fp32"),
            "grad_dtype": pick("fp32", "bf16", "fp16"),
            "recompute": pick("none", "selective", "full", ["mlp", "moe_act"]),
            "optimizer": pick("adamw", "adamw-bf16", "adamw-8bit", "sgd-momentum"),
        }  # fmt: skip
        software = {
            "base": pick("megatron-core", "megatron-2022"), "attention": pick("flash", "naive"),
            "overlap": generator.sample(get_args(Overlap), pick(0, 2, 4)),
            "dispatcher": pick("alltoall", "allgather", "deepep", "hybridep"),
            "dispatch_dtype": pick(None, "fp8"),
            "grouped_gemm": pick(True, False), "cuda_graphs": pick("none", "partial", "full"),
        }  # fmt: skip
        routing = pick({}, {"load": "typical"}, {"load": "zipf", "exponent": 0.5})
        routing |= pick({}, {"capacity_factor": 1.25, "pad": True})
        cluster = JOB["cluster"] | pick({}, {"scale_out": {"bandwidth": "100 Gb/s"}})
        sections = {"model": model, "layout": layout, "training": training, "software": software}
        scenario = sim.load(sections | {"routing": routing, "cluster": cluster, "seed": seed})
        if not export_megatron(scenario).cannot_run:
            return scenario


@pytest.mark.parametrize("seed", range(30))
def test_export_then_import_gives_the_same_step(tmp_path, seed):
    scenario, device = draw_scenario(seed), {"cluster.device": "h100"}
    (tmp_path / "train.sh").write_text(export_megatron(scenario).script)
    imported = import_megatron(tmp_path / "train.sh", device)
    assert (imported.missing, imported.unmodelled, imported.notes) == ({}, (), ())
    again = sim.load(imported.document, device)
    assert export_megatron(again).argv == export_megatron(scenario).argv
    assert sim.simulate(again).step_time_s == pytest.approx(sim.simulate(scenario).step_time_s, rel=1e-12)


def test_tokens_are_bare_and_the_script_quotes_them():
    scenario = sim.load(JOB, {"name": "a\nreboot $(x)", "layout": {"pp": 4, "stage_layers": [7, 9, 9, 7]}})
    exported = export_megatron(scenario)
    assert "Et*7|(t*9|)*2t*7L" in exported.argv
    launcher = ["torchrun", "--nnodes", "2", "--nproc_per_node", "8", "pretrain_gpt.py"]
    assert shlex.split(exported.script.replace("\\\n", ""), comments=True) == [
        *launcher,
        *exported.argv,
        "$@",
    ]
    assert "benchmarks only" in exported.notes[0]


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        ({"layout": {"pp": 2, "schedule": "dualpipe"}}, "layout.schedule"),
        ({"layout.ep": 2, "routing.redundant_experts": 2}, "routing.redundant_experts"),
        ({"layout.pp": 2, "software.overlap": ["pp"]}, "software.overlap"),
        ({"training.grad_dtype": "fp16"}, "training.grad_dtype"),
        ({"software": "pytorch"}, "software"),
    ],
)
def test_what_megatron_cannot_run_is_said(overrides, key):
    [sentence] = export_megatron(sim.load(JOB, overrides)).cannot_run
    assert sentence.startswith(f"{key}: ")
