"""A damaged file is read or refused; it never raises anything but ScenarioError."""

import json
import os
import random
import re
from contextlib import suppress

import pytest
from test_megatron_import import LAUNCH, SCRIPT, log
from test_slurm import BLOCKS, TREE
from test_small_readers import RANKS, RUNS, table

import sim
from sim.formats.graphs import read_graph
from sim.formats.megatron import import_megatron
from sim.formats.nccl_tests import read_nccl_tests
from sim.formats.pipelining import read_order
from sim.formats.runs import read_runs

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "60"))
SCRAPS = [
    *"\"'()[]{}$\\`|&;*=-,#<>\n 0\u00b2",
    "",
    "null",
    "-1",
    "9" * 30,
    "1e999",
    "$(",
    "${",
    "[]",
    "{}",
    "true",
]
JOB = {
    "model": "llama-3-8b",
    "cluster.device": "h100",
    "cluster.devices": 8,
    "training.seq_len": 8,
    "training.global_batch": 8,
}
PATTERNS = (
    " --pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et*2|(tt|)*2ttL' --window-size 7,0"
)
CONFIG = {
    "model_type": "llama4",
    "text_config": {"num_hidden_layers": 2, "no_rope_layers": [1, 0], "num_experts": 4},
}
GML = 'graph [ bandwidth "1 GB/s" node [ id 0 rank 0 ] node [ id 1 rank 1 ] edge [ source 0 target 1 ] ]'
SAMPLES = {
    "train.sh": (SCRIPT, import_megatron),
    "patterns.sh": (LAUNCH + PATTERNS + " --num-experts 2 --moe-layer-freq '([0]+[1]*3)*2'", import_megatron),
    "job.log": (log([1.0, 2.0]), read_runs),
    "runs.jsonl": (json.dumps(RUNS), read_runs),
    "tree.conf": (TREE, lambda path: sim.load(JOB, {"cluster.slurm": str(path)})),
    "block.conf": (BLOCKS, lambda path: sim.load(JOB, {"cluster.slurm": str(path)})),
    "config.json": (json.dumps(CONFIG), lambda path: sim.load(JOB, {"model": str(path)})),
    "graph.yaml": ("{nodes: [0, {id: a}], edges: [{source: 0, target: a, bandwidth: 1 GB/s}]}", read_graph),
    "graph.gml": (GML, read_graph),
    "order.csv": ("0F0,(0F1;1B0)OVERLAP_F_B\n1I0,1W0", read_order),
    "nccl.log": (RANKS + table(1.5, "sum"), read_nccl_tests),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_files(tmp_path, name):
    text, read = SAMPLES[name]
    generator, path, accepted = random.Random(name), tmp_path / name, 0
    for _ in range(EXAMPLES):
        tokens = re.findall(r"\w+|\W", text)
        for _ in range(generator.randint(0, 3)):
            tokens[generator.randrange(len(tokens))] = generator.choice(generator.choice([SCRAPS, tokens]))
        path.write_text("".join(tokens), encoding="utf-8")
        with suppress(sim.ScenarioError):
            accepted += read(path) is not None
    assert accepted > 0
