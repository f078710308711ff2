"""Megatron-LM's own parser, validation and configs, run without a GPU or TransformerEngine."""

import io
import logging
import os
import sys
import traceback
import typing
import warnings
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

TRANSFORMER_ENGINE = "2.12.0"
CONFIGS = {"pretrain_gpt.py": "gpt_config_from_args", "pretrain_hybrid.py": "hybrid_config_from_args"}
# Megatron checks only that these kernels were imported.
KERNELS = {
    "megatron.core.models.common.embeddings.rope_utils": ["fused_apply_rotary_pos_emb"],
    "megatron.core.transformer.moe.moe_utils": [
        "fused_permute", "fused_permute_with_probs", "fused_unpermute",
        "fused_sort_chunks_by_index", "fused_sort_chunks_by_index_with_probs",
    ],
}  # fmt: skip


class Verdict(NamedTuple):
    refusal: str | None  # where, and in Megatron's words
    config: Any = None  # its PretrainConfigContainer


def import_megatron(checkout: Path) -> None:
    import typing_extensions

    if not hasattr(typing, "override"):  # before Python 3.12
        typing.override = typing_extensions.override
    sys.path.insert(0, str(checkout))
    with warnings.catch_warnings(action="ignore"), mock.patch.object(sys, "dont_write_bytecode", True):
        import megatron.training.training  # noqa: F401
    logging.getLogger("megatron").setLevel(logging.ERROR)


def fused_adam(master_weight_dtype, exp_avg_dtype, exp_avg_sq_dtype, use_decoupled_grad):
    """Megatron reads only the signature of TransformerEngine's optimizer."""


def stand_ins(architecture: int) -> list[Any]:
    """For what Megatron asks of the machine. None of its checks is replaced."""
    from packaging.version import Version

    optimizers = SimpleNamespace(FusedAdam=fused_adam)
    return [
        mock.patch("torch.cuda.get_device_properties", return_value=SimpleNamespace(major=architecture)),
        mock.patch("torch.cuda.get_device_capability", return_value=(architecture, 0)),
        mock.patch("megatron.core.utils.get_te_version", return_value=Version(TRANSFORMER_ENGINE)),
        # It only looks for a GPU and imports TileLang.
        mock.patch("megatron.core.transformer.transformer_config._validate_dsa_kernel_backend_dependencies"),
        *(mock.patch(f"{module}.{name}") for module, names in KERNELS.items() for name in names),
        mock.patch.dict(sys.modules, {"transformer_engine.pytorch.optimizers": optimizers}),
    ]


def judge(
    program: str, argv: typing.Sequence[str], environment: dict[str, str], devices: int, architecture: int
) -> Verdict:
    """What an entry script makes of a command line, up to where it builds the model."""
    from megatron.training import argument_utils, arguments

    printed = io.StringIO()
    with ExitStack() as stack:
        for context in (
            *stand_ins(architecture),
            mock.patch.dict(os.environ, environment | {"WORLD_SIZE": str(devices)}, clear=True),
            mock.patch.object(sys, "argv", [program, *argv]),
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(printed),
            redirect_stderr(printed),
        ):
            stack.enter_context(context)
        try:
            args = arguments.validate_args(arguments.parse_args())
            model = getattr(argument_utils, CONFIGS[program])(args)
            return Verdict(None, argument_utils.pretrain_cfg_container_from_args(args, model))
        except SystemExit:
            return Verdict(f"the parser: {printed.getvalue().splitlines()[-1]}")
        except (AssertionError, ValueError, RuntimeError) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            return Verdict(
                f"{Path(place.filename).name}:{place.lineno}: {' '.join(str(error).split())[:110]}"
            )
