"""Small measurements, and the command line run in this process."""

import json

import pytest

from sim.cli.main import main

SMALL = {
    "model": {"layers": 2, "hidden": 4096, "heads": 32, "ffn_hidden": 14336, "vocab": 32000},
    "cluster": {"device": "h100", "devices": 8},
    "training": {"seq_len": 4096, "global_batch": 16},
}
FLAGS = {
    "num_layers": 4, "hidden_size": 768, "num_attention_heads": 12, "seq_length": 1024, "bf16": True,
    "micro_batch_size": 2, "global_batch_size": 16, "padded_vocab_size": 50304, "world_size": 8,
}  # fmt: skip


def stepsim(capsys, *arguments, status=0):
    """Standard output, parsed under --json, and standard error."""
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    out, err = capsys.readouterr()
    assert stop.value.code == status, err
    return json.loads(out) if "--json" in arguments and not status else out, err


def write_runs(path, runs):
    path.write_text("".join(json.dumps(run) + "\n" for run in runs))
    return path


def write_megatron_log(path, milliseconds):
    lines = [f"{'-' * 24} arguments {'-' * 24}"]
    lines += [f"  {name} {'.' * (48 - len(name))} {value}" for name, value in FLAGS.items()]
    lines += [f"{'-' * 20} end of arguments {'-' * 21}"]
    lines += [f" iteration 1/ 9 | elapsed time per iteration (ms): {milliseconds} |"] * 3
    path.write_text("\n".join(lines))
    return path
