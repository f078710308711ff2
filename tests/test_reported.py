"""Inputs modelled on public reports, with the values that those runs measured."""

import pytest
from measured_cases import stepsim

import sim
from sim.formats.megatron import export_megatron, import_megatron

MIB = 2**20
H100 = {"cluster.device": "h100"}
LLAMA = """--swiglu --normalization RMSNorm --disable-bias-linear --position-embedding-type rope --bf16
    --hidden-dropout 0 --attention-dropout 0 --num-attention-heads 32 --group-query-attention
    --num-query-groups 8 --padded-vocab-size 128256 --use-distributed-optimizer"""


@pytest.fixture
def script(tmp_path):
    def script(nodes, flags):
        words = f"torchrun --nnodes {nodes} --nproc_per_node 8 pretrain_gpt.py {flags}".split()
        (tmp_path / "train.sh").write_text(" ".join(words))
        return tmp_path / "train.sh"

    return script


def load(path):
    return sim.load(import_megatron(path, H100).document, H100)


def test_the_native_fused_loss_holds_what_a_real_run_held(script):
    flags = f"""{LLAMA} --num-layers 16 --hidden-size 2048 --ffn-hidden-size 8192 --seq-length 8192
        --micro-batch-size 3 --global-batch-size 288 --overlap-grad-reduce --overlap-param-gather
        --cross-entropy-loss-fusion --cross-entropy-fusion-impl native"""
    memory = sim.simulate(load(script(4, flags))).to_dict()["memory"]
    # One byte more or less for each of its 3 x 8,192 x 128,256 logits would be 4.5%.
    assert memory["peak_bytes"] / MIB == pytest.approx(66_960, rel=0.03)


def test_fp16_keeps_twenty_bytes_a_parameter(script):
    flags = """--num-layers 40 --hidden-size 6144 --num-attention-heads 32 --vocab-size 50257 --fp16
        --seq-length 1024 --max-position-embeddings 1024 --micro-batch-size 1 --global-batch-size 4
        --tensor-model-parallel-size 4 --pipeline-model-parallel-size 4 --transformer-impl local
        --recompute-granularity full --recompute-method uniform --recompute-num-layers 1"""
    memory = sim.simulate(load(script(2, flags))).to_dict()["memory"]
    state = memory["weights_bytes"] + memory["gradients_bytes"] + memory["optimizer_bytes"]
    # The run's log: 1,217,086,464 parameters on rank 0, and 23,215 MiB allocated between steps.
    assert state == 1_217_086_464 * 20
    assert state / MIB == pytest.approx(23_215, abs=1)


def test_interleaving_takes_ten_micro_batches_on_four_ranks_in_two_groups(script, capsys):
    flags = f"""{LLAMA} --num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --seq-length 4096
        --untie-embeddings-and-output-weights --micro-batch-size 1 --global-batch-size 20
        --pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 4
        --microbatch-group-size-per-virtual-pipeline-stage 5"""
    path = script(1, flags)
    stepsim(capsys, "import", path, "--set", "cluster.device=h100", "--out", job := path.with_suffix(".yaml"))
    actions, _ = stepsim(capsys, "program", job, "--rank", 0, "--json")
    forwards = [(each["stage"], each["micro_batch"]) for each in actions if each["action"] == "F"]
    # Each group of 5 passes rank 0's first stage, then its second.
    assert forwards == [(stage, first + each) for first in (0, 5) for stage in (0, 4) for each in range(5)]
    assert sim.simulate(load(path)).step_time_s > 0
    assert export_megatron(load(path)).cannot_run == ()


def test_a_forks_flags_for_qwen3_next_give_three_linear_layers_in_four(script):
    flags = f"""{LLAMA} --num-layers 48 --hidden-size 2048 --full-attention-interval 4 --mamba-d-conv 4
        --linear-key-head-dim 128 --linear-value-head-dim 128 --linear-num-key-heads 16
        --linear-num-value-heads 32 --seq-length 4096 --micro-batch-size 1"""
    model = load(path := script(1, flags)).model
    assert model.mixers == ("delta-net", "delta-net", "delta-net", "attention")
    assert (model.delta_net.key_heads, model.delta_net.value_heads) == (16, 32)
    assert import_megatron(path, H100).notes == ()
