"""Whether stepsim does what Megatron-LM and PyTorch do. It needs no GPU, and exits with 1 on any miss.

pip install torch einops omegaconf psutil triton
python benchmarks/conformance.py PATH/TO/Megatron-LM
"""

import argparse
import sys
from pathlib import Path

import conformance_megatron
import conformance_torch

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "megatron", type=Path, help="a checkout of Megatron-LM; the rules are those of d98e8a6"
    )
    parser.add_argument("--drawn", type=int, default=300, help="how many scenarios to draw")
    options = parser.parse_args()
    if not (options.megatron / "megatron" / "training" / "arguments.py").is_file():
        parser.error(f"{options.megatron} is no checkout of Megatron-LM: it has no megatron/training")
    passed = [conformance_megatron.main(options.megatron, options.drawn), conformance_torch.main()]
    sys.exit(0 if all(passed) else 1)
