"""Expected flags are those that Megatron-LM d98e8a6 accepts in benchmarks/conformance.py."""

import shlex

import pytest
from megatron_cases import BREAKS, DENSE, FP8, GRAPHS, JOB, LOCAL, MLA, PADDED, assert_flags, draw_scenario

import sim
from sim.formats.megatron import export_megatron, import_megatron
from sim.formats.megatron.obstacles import RULES, broken_rules

FORCED = "--moe-router-force-load-balancing"


def exported(overrides, **options):
    return export_megatron(sim.load(JOB, overrides), **options)


@pytest.mark.parametrize("seed", range(64))
def test_export_then_import_gives_the_same_step(tmp_path, seed):
    scenario = draw_scenario(seed, runnable=True)
    device = {"cluster.device": scenario.cluster.device.name}
    (tmp_path / "train.sh").write_text(export_megatron(scenario).script)
    imported = import_megatron(tmp_path / "train.sh", device)
    assert (imported.missing, imported.unmodelled, imported.notes) == ({}, (), ())
    again = sim.load(imported.document, device)
    assert export_megatron(again).argv == export_megatron(scenario).argv
    assert sim.simulate(again).step_time_s == pytest.approx(sim.simulate(scenario).step_time_s, rel=1e-12)


def test_tokens_are_bare_and_the_script_quotes_them():
    export = exported(
        {
            "name": "a\nreboot $(x)",
            "model.other_features": ["b\nreboot {job}"],
            "layout": {"tp": 2, "pp": 4, "stage_layers": [7, 9, 9, 7]},
        }
    )
    assert "Et*7|(t*9|)*2t*7L" in export.argv
    variables = ["export", "CUDA_DEVICE_MAX_CONNECTIONS=1"]
    launcher = ["torchrun", "--nnodes", "2", "--nproc_per_node", "8", "pretrain_gpt.py"]
    words = shlex.split(export.script.replace("\\\n", ""), comments=True)
    assert words == [*variables, *launcher, *export.argv, "$@"]


@pytest.mark.parametrize("load", ["balanced", "typical", "uniform"])
def test_only_a_benchmark_forces_balance(tmp_path, load):
    assert FORCED not in exported({"routing.load": load}).script
    benchmark = exported({"routing.load": load}, benchmark=True)
    assert FORCED in benchmark.argv and "benchmarks only" in benchmark.notes[0]
    (tmp_path / "train.sh").write_text(benchmark.script)
    assert import_megatron(tmp_path / "train.sh").document["routing"] == {"load": "balanced"}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_each_rule_names_its_obstacle(rule):
    scenario = sim.load(JOB, BREAKS[rule.name])
    assert list(broken_rules(scenario)) == [rule]
    [sentence] = export_megatron(scenario).cannot_run
    assert sentence.startswith(f"{rule.key}: ") and "{" not in sentence


@pytest.mark.parametrize(("ep", "runs"), [(160, True), (320, False), (40, False)])
def test_deepep_knows_only_some_group_sizes(ep, runs):
    sizes = {"model.moe.experts": 320, "cluster.devices": 320, "training.global_batch": 320, "layout.ep": ep}
    assert bool(exported(sizes | {"software.dispatcher": "deepep"}).cannot_run) != runs


@pytest.mark.parametrize(
    ("overrides", "connections"),
    [
        ({}, None),
        ({"layout.tp": 2}, "1"),
        ({"layout.cp": 2}, "1"),
        ({"layout.tp": 2, "cluster.device": "b200"}, None),
        ({"layout.tp": 2, "layout.zero": 3}, "32"),
        ({"layout.tp": 2, "layout.ep": 2, "software.overlap": ["ep"]}, "32"),
    ],
)
def test_the_environment(overrides, connections):
    assert exported(overrides).environment.get("CUDA_DEVICE_MAX_CONNECTIONS") == connections


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"layout.zero": 2}, "--ckpt-format fsdp_dtensor --megatron-fsdp-main-grads-dtype fp32"),
        ({"layout.zero": 3, "training.reduce_dtype": "bf16"}, "--megatron-fsdp-grad-comm-dtype bf16"),
        ({"layout.dp_shard": 2}, "--num-distributed-optimizer-instances 8 --!use-megatron-fsdp"),
        (
            {"layout": {"zero": 3, "dp_shard": 8}},
            "--num-distributed-optimizer-instances 2 --outer-dp-sharding-strategy no_shard",
        ),
        (FP8 | {"training.recompute": ["moe_act"]}, "--fp8-recipe tensorwise --fp8-param-gather"),
        (FP8 | {"software.fp8_param_gather": False}, "--!fp8-param-gather"),
        (FP8 | {"layout.zero": 0}, "--!fp8-param-gather"),
        (
            DENSE | {"software.cuda_graphs": "full"},
            "--no-check-for-nan-in-loss-and-grad --!cuda-graph-modules",
        ),
        (GRAPHS, "--cuda-graph-modules attn moe_preprocess moe_router"),
        (
            GRAPHS | PADDED | {"model.moe.dense_layers": 1, "model.ffn_hidden": 64},
            "--cuda-graph-modules attn mlp moe",
        ),
        (GRAPHS | DENSE, "--cuda-graph-modules attn mlp"),
        (GRAPHS | DENSE | {"software.cuda_graph_modules": ["moe_router"]}, "--!cuda-graph-impl"),
        ({"model.moe.top_k": 1}, "--moe-router-pre-softmax"),
        ({"model.mla": MLA}, "--rope-type yarn --!rotary-scaling-factor"),
        ({"software.portable_attention": True}, "--attention-backend flash --flash-attention-version 2"),
        (LOCAL, "--transformer-impl local --no-persist-layer-norm --!use-flash-attn"),
        ({"software.loss": "unfused"}, "--!cross-entropy-loss-fusion"),
        # 10 micro-batches: groups of 4 would leave 2, fewer than pp.
        (
            {"layout": {"pp": 4, "vpp": 2}, "training.global_batch": 40},
            "--microbatch-group-size-per-virtual-pipeline-stage 5",
        ),
    ],
)
def test_companion_flags(overrides, expected):
    export = exported(overrides)
    assert export.cannot_run == ()
    assert_flags(export, expected)


# The values are those of each model's published config.json.
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (
            "kimi-k2",
            """--moe-router-score-function sigmoid --moe-router-enable-expert-bias --rotary-base 50000
            --moe-router-topk-scaling-factor 2.827 --rotary-scaling-factor 32.0 --norm-epsilon 1e-06
            --!moe-router-num-groups""",
        ),
        (
            "deepseek-v3",
            """--moe-router-topk-scaling-factor 2.5 --moe-router-num-groups 8 --moe-router-group-topk 4
            --rope-type yarn --rotary-scaling-factor 40.0 --mscale-all-dim 1.0""",
        ),
        (
            "qwen3-30b",
            "--rotary-base 1000000 --qk-layernorm --padded-vocab-size 151936 --!moe-router-pre-softmax",
        ),
        (
            "llama-3-8b",
            "--rotary-base 500000 --normalization RMSNorm --norm-epsilon 1e-05 --!use-rope-scaling",
        ),
        ("llama-3.1-405b", "--use-rope-scaling --rope-scaling-factor 8.0"),
        ("mixtral-8x7b", "--rotary-base 1000000 --moe-aux-loss-coeff 0.02 --!moe-router-pre-softmax"),
        ("glm-4.5", "--rotary-percent 0.5 --moe-router-score-function sigmoid"),
        ("olmoe-1b-7b", "--moe-router-pre-softmax"),
    ],
)
def test_a_preset_exports_as_its_own_model(model, expected):
    assert_flags(exported({"model": model}), expected)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ({"model": "kimi-k2"}, "beta_fast: pretrain_gpt.py keeps 32, not 1"),
        ({"model": "olmoe-1b-7b"}, "one QK norm over all heads"),
        ({"model.rope": {"scaling": "llama3", "factor": 32}}, "keeps 8, not 32"),
        ({"model.rope": {"scaling": "linear", "factor": 1.5}}, "1.5 is rounded up"),
        ({"model.mla": MLA, "model.rope.percent": 0.5}, "under MLA"),
        ({"model.moe": {"score_function": "sigmoid", "normalize_top_k": False}}, "always normalises"),
        ({"model.moe.top_k": 1}, "by its score"),
        ({"model.moe.aux_loss_coeff": 0}, "Nothing balances the router"),
        ({"routing.load": "balanced"}, "--benchmark"),
    ],
)
def test_what_would_be_learned_differently_is_said(overrides, words):
    [note] = exported(overrides).notes
    assert words in note
