"""The newer layers and recipes, in and out. Flags and defaults are those of Megatron-LM d98e8a6."""

import pytest
from hybrid_cases import made_of
from megatron_cases import (
    DELTA_NET,
    FP8,
    GRAPHS,
    JOB,
    MAMBA,
    MUON,
    OFFLOADED_STATE,
    QKV,
    SPARSE,
    WHOLE_LAYERS,
    assert_flags,
)

import sim
from sim.formats.megatron import export_megatron, import_megatron

B200 = {"cluster.device": "b200"}
EIGHT = {"model.layers": 8}
SIZES = """--hidden-size 512 --num-attention-heads 8 --vocab-size 1024 --seq-length 128 --micro-batch-size 1
    --bf16 --disable-bias-linear --position-embedding-type rope --num-layers 8"""
DSA = """--multi-latent-attention --experimental-attention-variant dsa --dsa-indexer-n-heads 4
    --dsa-indexer-head-dim 64 --dsa-indexer-topk 32"""
GDN = "--experimental-attention-variant gdn --linear-attention-freq"
OFFLOAD = "--fine-grained-activation-offloading --offload-modules"


@pytest.fixture
def read(tmp_path):
    def read(flags, program="pretrain_gpt.py"):
        (tmp_path / "train.sh").write_text(
            " ".join(f"torchrun --nproc_per_node 8 {program} {SIZES} {flags}".split())
        )
        return import_megatron(tmp_path / "train.sh", B200)

    return read


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (DELTA_NET, f"{GDN} 2 --linear-num-value-heads 8 --linear-key-head-dim 32"),
        (made_of("delta-net", "attention", "attention") | {"model.layers": 3}, f"{GDN} [1]*1+[0]*2"),
        (
            MAMBA | EIGHT | {"model.mtp_layers": 2, "model.mtp_shared": True},
            "--hybrid-layer-pattern ME*EME*E/*E/*E --mtp-use-repeated-layer --mamba-num-heads 16",
        ),
        (
            MAMBA | EIGHT | {"layout": {"pp": 4, "stage_layers": [1, 3, 4, 0]}},
            "--hybrid-layer-pattern M|E*E|ME*E| --!pipeline-model-parallel-layout",
        ),
        (
            MAMBA | EIGHT | {"layout": {"pp": 4, "vpp": 2}},
            "--hybrid-layer-pattern M|E|*|E|M|E|*|E --!num-virtual-stages-per-pipeline-rank",
        ),
        (MAMBA | GRAPHS, "--cuda-graph-modules attn mamba moe_preprocess moe_router"),
        (SPARSE | {"layout.cp": 2}, "--dsa-indexer-topk 128 --no-rope-fusion --cp-comm-type all_gather"),
        (
            # Layers 1 to 3 and 7 have indexers, as in GLM-5.2.
            SPARSE | EIGHT | made_of(*["sparse"] * 3, *["sparse-shared"] * 3, "sparse", "sparse-shared"),
            "--dsa-indexer-skip-topk-offset 3 --dsa-indexer-topk-freq 4",
        ),
        (
            {"model.attention_gate": True, "model.no_rope": True, "model.moe.latent": 512},
            "--attention-output-gate --position-embedding-type none --moe-latent-size 512",
        ),
        ({"training.precision": "fp8-blockwise"}, "--fp8-recipe blockwise --bf16"),
        (
            B200 | {"training.precision": "mxfp8", "training.precision_of": {"head": "mxfp8"}},
            "--fp8-recipe mxfp8 --fp8-output-proj --fp8-param-gather --reuse-grad-buf-for-mxfp8-param-ag",
        ),
        (B200 | {"training.precision": "nvfp4"}, "--fp4-format e2m1 --!fp8-format --!fp8-param-gather"),
        (
            FP8 | {"training.bf16_layers": [0, 2]},
            "--first-last-layers-bf16 --num-layers-at-start-in-bf16 0 --num-layers-at-end-in-bf16 2",
        ),
        (MUON, "--optimizer muon --use-distributed-optimizer"),
        (WHOLE_LAYERS, "--cpu-offloading-num-layers 2 --!offload-modules"),
        ({"training.offload.activations": [*QKV, "moe_act"]}, f"{OFFLOAD} core_attn moe_act"),
        (
            OFFLOADED_STATE,
            "--optimizer-cpu-offload --optimizer-offload-fraction 0.5 --use-precision-aware-optimizer",
        ),
        ({"training.documents": 48}, "--dataloader-inter-document-masking"),
    ],
)
def test_a_key_has_its_flags_and_comes_back(tmp_path, overrides, expected):
    scenario = sim.load(JOB, overrides)
    export, device = export_megatron(scenario), {"cluster.device": scenario.cluster.device.name}
    assert export.cannot_run == ()
    assert_flags(export, expected)
    assert ("pretrain_hybrid.py" in export.script) == ("model.mamba" in overrides)
    (tmp_path / "train.sh").write_text(export.script)
    imported = import_megatron(tmp_path / "train.sh", device)
    assert (imported.missing, imported.unmodelled, imported.notes) == ({}, (), ())
    again = sim.load(imported.document, device)
    layers = range(scenario.model.layers + scenario.model.mtp_layers)
    assert [*map(again.model.layer_spec, layers)] == [*map(scenario.model.layer_spec, layers)]
    assert sim.simulate(again).step_time_s == pytest.approx(sim.simulate(scenario).step_time_s, rel=1e-12)


def test_a_mixer_and_its_ffn_become_two_layers_of_a_pattern():
    changes = made_of("mamba", "attention") | FP8 | {"training.bf16_layers": [1, 0], "layout.pp": 2}
    export = export_megatron(sim.load(JOB, changes | {"model.layers": 4}))
    assert_flags(export, "--hybrid-layer-pattern ME*E|ME*E --num-layers-at-start-in-bf16 2")


def test_a_file_of_lengths_travels_in_a_comment(tmp_path):
    (lengths := tmp_path / "my $(lengths).txt").write_text("30\n100\n")
    (tmp_path / "train.sh").write_text(export_megatron(sim.load(JOB, {"training.documents": lengths})).script)
    assert import_megatron(tmp_path / "train.sh").document["training"]["documents"] == str(lengths)


def test_document_masks_ask_for_the_lengths(read):
    assert list(read("--dataloader-inter-document-masking").missing) == ["training.documents"]


def test_a_pattern_overrules_the_layer_count_and_mamba_is_twice_as_wide_by_default(read):
    flags = "--hybrid-override-pattern 'M-*-' --mtp-hybrid-override-pattern '*-' --mtp-num-layers 2"
    imported = read(flags, "pretrain_mamba.py")
    model = sim.load(imported.document, B200).model
    assert (model.layers, model.mtp_layers, imported.unmodelled) == (4, 2, ())
    assert (model.mamba.heads, model.mamba.head_dim, model.mamba.groups) == (2 * 512 // 64, 64, 8)


def test_the_hybrid_script_needs_a_pattern(read):
    with pytest.raises(sim.ScenarioError, match="needs --hybrid-layer-pattern"):
        read("--hybrid-attention-ratio 0.08", "pretrain_mamba.py")


@pytest.mark.parametrize(
    ("flags", "section", "expected"),
    [
        ("--optimizer dist_muon", "layout", {"zero": 1}),
        ("--optimizer-cpu-offload", "training", {"offload": {"optimizer": 1}}),
        ("--fp8-format e4m3 --first-last-layers-bf16", "training", {"bf16_layers": [1, 1]}),
        ("--fp4-format e2m1 --mtp-num-layers 1", "training", {"precision_of": {"mtp": "bf16"}}),
        ("--fp8-format e4m3 --fp8-dot-product-attention", "training", {"fp8_attention": True}),
        ("--enable-mhc-connections", "model", {"hyper_connections": 4}),
    ],
)
def test_defaults_are_megatrons(read, flags, section, expected):
    assert expected.items() <= read(flags).document[section].items()


@pytest.mark.parametrize(
    ("flags", "left_out"),
    [
        (f"{DSA} --dsa-kernel-backend cudnn", "--dsa-indexer-loss-coeff 0"),
        (f"{DSA} --dsa-indexer-loss-coeff 1 --dsa-indexer-use-sparse-loss", "--dsa-kernel-backend none"),
        (f"{DSA} --dsa-kernel-backend cudnn --dsa-indexer-loss-coeff 1", "no --dsa-indexer-use-sparse-loss"),
        (f"{GDN} 3 --mtp-num-layers 1", "--mtp-num-layers 1"),
        (f"{GDN} 4 --recompute-granularity selective", "--recompute-granularity selective"),
        ("--hybrid-layer-pattern 'M*-/M-'", "--hybrid-layer-pattern M*-/M-"),
        (f"{OFFLOAD} mlp_norm", "--offload-modules mlp_norm"),
        (f"{OFFLOAD} attn_norm --recompute-granularity full", "--fine-grained-activation-offloading"),
        ("--optimizer muon --muon-num-ns-steps 10", "--muon-num-ns-steps 10"),
        ("--fp4-format e2m1 --fp4-param-gather", "--fp4-param-gather"),
        ("--te-precision-config-file parts.yaml", "--te-precision-config-file parts.yaml"),
    ],
)
def test_what_no_key_holds_is_listed(read, flags, left_out):
    assert read(flags).unmodelled == (left_out,)
