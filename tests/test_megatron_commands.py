import pytest
from measured_cases import SMALL, stepsim, write_megatron_log

import sim
from sim.loading import resolve
from sim.study.written import laid_over

DEVICE = ("--set", "cluster.device=h100")


def test_import_asks_for_the_device_and_writes_nothing_without_it(tmp_path, capsys):
    log, out = write_megatron_log(tmp_path / "job.log", 500.0), tmp_path / "job.yaml"
    assert "--set cluster.device=" in stepsim(capsys, "import", log, "--out", out, status=2)[1]
    assert not out.exists()
    document, _ = stepsim(capsys, "import", log, *DEVICE, "--out", out, "--json")
    assert document["cluster"] == {"device": "h100", "devices": 8}
    assert sim.load(out).to_dict() == sim.load(document).to_dict()
    assert "already reads" in stepsim(capsys, "import", log, *DEVICE, "--out", log, status=2)[1]


def test_a_scripts_variables_can_be_given(tmp_path, capsys):
    flags = (
        "--hidden-size 768 --num-attention-heads 12 --seq-length 1024 --micro-batch-size 2 --vocab-size 99"
    )
    (tmp_path / "train.sh").write_text(f"torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers $1 {flags}")
    document, _ = stepsim(capsys, "import", tmp_path / "train.sh", *DEVICE, "--var", "1=6", "--json")
    assert document["model"]["layers"] == 6


def test_export_then_import_gives_the_same_step(tmp_path, capsys):
    smaller = ("--set", "training.global_batch=64", "--set", "layout.vpp=2")
    (tmp_path / "train.sh").write_text(stepsim(capsys, "export", "mixtral-8x7b", *smaller)[0])
    (tmp_path / "job.yaml").write_text(stepsim(capsys, "import", tmp_path / "train.sh", *DEVICE)[0])
    there, _ = stepsim(capsys, "run", "mixtral-8x7b", *smaller, "--json")
    assert sim.simulate(sim.load(tmp_path / "job.yaml")).step_time_s == pytest.approx(there["step_time_s"])


def test_export_gives_bare_tokens_and_says_what_cannot_run(capsys):
    tokens, err = stepsim(capsys, "export", "deepseek-v3", "--json")
    assert tokens[tokens.index("--num-layers") + 1] == "61"
    assert not any("'" in token for token in tokens)
    assert "dualpipe" in err.lower()


def test_export_forces_balance_only_for_a_benchmark_and_names_the_environment(capsys):
    job = ("export", "mixtral-8x7b", "--set", "routing.load=balanced", "--set", "layout.tp=2", "--json")
    tokens, err = stepsim(capsys, *job)
    assert "CUDA_DEVICE_MAX_CONNECTIONS=1" in err
    assert set(stepsim(capsys, *job, "--benchmark")[0]) - set(tokens) == {"--moe-router-force-load-balancing"}


@pytest.mark.parametrize(
    "settings",
    [
        {"cluster.device.memory": "64 GiB", "software": "pytorch", "software.costs.launch_time": "9 us"},
        {"model": "llama-3-8b", "model.layers": 2, "cluster": "dgx-h100"},
        {"model.name": "mixtral-8x7b"},
    ],
)
def test_presets_by_name_mean_the_same(settings):
    assert resolve(laid_over(SMALL, settings)) == resolve(SMALL, settings)
