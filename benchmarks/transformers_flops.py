"""The forward FLOPs of our linear layers against PyTorch's counter on transformers' own classes.

Usage: python benchmarks/transformers_flops.py

Needs torch and transformers, on a CPU. Only products with a weight matrix are compared: not attention's core,
scans, convolutions or an indexer's scores.
"""

import copy
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from small_configs import CONFIGS, TOKENS, gemm_flops

TOLERANCE = 0.01
PRODUCTS = (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.bmm)


def counted(keys: dict[str, Any]) -> tuple[int, int]:
    """The FLOPs of the products in modules that own a matrix, and the parameters."""
    config = transformers.AutoConfig.for_model(**copy.deepcopy(keys))
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    ).requires_grad_(False)
    tokens = torch.randint(3, config.vocab_size, (1, TOKENS))
    with FlopCounterMode(display=False) as counter:
        model(tokens, use_cache=False)
    counts = counter.get_flop_counts()
    flops = sum(
        counts.get(f"{type(model).__name__}.{name}", {}).get(product, 0)
        for name, module in model.named_modules()
        if is_linear(module)
        for product in PRODUCTS
    )
    return flops, sum(each.numel() for each in model.parameters())


def is_linear(module: torch.nn.Module) -> bool:
    """Whether it has a matrix of its own, and no part that has: a projection, a router or the experts."""
    own = sum(each.dim() > 1 for each in module.parameters(recurse=False))
    return 0 < own == sum(each.dim() > 1 for each in module.parameters())


def main() -> int:
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    print(f"{'family':20} {'parameters':>10} {'counted':>12} {'ours':>12}  error")
    errors = []
    for name, keys in CONFIGS.items():
        (theirs, parameters), ours = counted(keys), gemm_flops(keys)
        errors.append(ours / theirs - 1)
        print(f"{name:20} {parameters:10} {theirs:12} {ours:12.0f}  {errors[-1]:+.3%}")
    return 0 if max(map(abs, errors)) <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
