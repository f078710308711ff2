"""The variables that Slurm gives a job, from the options of sbatch or srun."""

import re

from sim.formats.megatron.words import Variables

_OPTIONS = {
    r"(?:--nodes[= ]|-N ?)": ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
    r"(?:--ntasks[= ]|-n ?)": ("SLURM_NTASKS", "SLURM_NPROCS"),
    r"--ntasks-per-node[= ]": ("SLURM_NTASKS_PER_NODE",),
    r"(?:--gpus-per-node[= ]|--gres[= ]gpu:)(?:\w+:)?": ("SLURM_GPUS_PER_NODE", "SLURM_GPUS_ON_NODE"),
}


def variables(words: list[str]) -> Variables:
    """The SLURM_* variables that these options of sbatch or srun would set."""
    line = " ".join(words)
    counts = {names: re.search(rf"(?<!\S){option}(\d+)(?!\S)", line) for option, names in _OPTIONS.items()}
    return {name: {"0": count[1]} for names, count in counts.items() if count for name in names}
