"""A CSV of measured GEMM, grouped GEMM or attention times."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sim.formats.tables import Table, column_name
from sim.spec.arrays import Floats
from sim.spec.errors import ScenarioError, suggestion

LARGEST_SIZE = 2**32

_SECONDS = {"time_us": 1e-6, "time_ms": 1e-3, "time_s": 1.0}
# Each kind's sizes, with the number or other size that stands in for one left out.
_SIZES: dict[str, dict[str, float | str | None]] = {
    "grouped_gemm": {"experts": None, "rows_per_expert": None, "n": None, "k": None},
    "attention": {
        "seq_len": None, "heads": None, "head_dim": None,
        "batch": 1, "kv_heads": "heads", "v_head_dim": "head_dim",
    },
    "gemm": {"m": None, "n": None, "k": None},
}  # fmt: skip
_TELLING_COLUMN = {"rows_per_expert": "grouped_gemm", "seq_len": "attention", "m": "gemm"}
_GEMM_PASSES = {"fwd": "fwd", "forward": "fwd", "dgrad": "dgrad", "wgrad": "wgrad"}
# The column that names each kind's operation, and its spellings.
_OPERATIONS = {
    "gemm": ("pass", _GEMM_PASSES),
    "grouped_gemm": (
        "what",
        {f"grouped_gemm_{word}": name for word, name in _GEMM_PASSES.items()}
        | _GEMM_PASSES
        | {"batched_gemm": "batched", "expert_ffn_fwd": "expert_ffn"},
    ),
    "attention": ("pass", {"fwd": "fwd", "forward": "fwd", "bwd": "bwd", "backward": "bwd"}),
}
_DTYPES = {
    "bf16": "bf16", "bfloat16": "bf16", "fp16": "fp16", "float16": "fp16", "half": "fp16",
    "fp32": "fp32", "float32": "fp32", "fp8": "fp8", "float8": "fp8", "fp8_block": "fp8_block",
}  # fmt: skip
_YES_OR_NO = {
    "1": "yes", "1.0": "yes", "true": "yes", "yes": "yes", "0": "no", "0.0": "no", "false": "no", "no": "no",
}  # fmt: skip
COLUMNS = frozenset({"dtype", *_SECONDS, *(name for sizes in _SIZES.values() for name in sizes)})


@dataclass(frozen=True, eq=False)
class Timings:
    """Measurements of one operation at many sizes. `sizes`, `seconds` and `lines` are [measurement]."""

    kind: str  # gemm, grouped_gemm or attention
    operation: str  # fwd, dgrad, wgrad, batched, expert_ffn or bwd
    dtype: str  # fp8_block is fp8 with a scale for each block
    sizes: Mapping[str, Floats]
    seconds: Floats
    source: str
    lines: NDArray[np.int64]
    causal: bool = True
    prepares_input: bool = False  # the times include quantising a GEMM's input, or rotating attention's

    def __len__(self) -> int:
        return len(self.seconds)

    def take(self, rows: NDArray[Any]) -> Self:
        """The measurements that a mask or an array of indices picks."""
        sizes = {name: values[rows] for name, values in self.sizes.items()}
        return replace(self, sizes=sizes, seconds=self.seconds[rows], lines=self.lines[rows])


def timings_in(table: Table) -> list[Timings]:
    """A table of one device's kernel times, grouped by operation and dtype, in seconds."""
    table = replace(table, names=tuple(map(_without_unit_marks, table.names)))
    kind = _kind(table)
    sizes, seconds = _sizes(table, kind), _seconds(table)
    _refuse_several_devices(table)
    labels = zip(
        _words(table, *_OPERATIONS[kind], "fwd"),
        _words(table, "dtype", _DTYPES, "bf16"),
        _words(table, "causal", _YES_OR_NO, "yes"),
        _words(table, "prepares_input", _YES_OR_NO, "no"),
        strict=True,
    )
    rows_of = defaultdict(list)
    for row, label in enumerate(labels):
        rows_of[label].append(row)
    groups = []
    for (operation, dtype, causal, prepares), rows in sorted(rows_of.items()):
        whole = Timings(kind, operation, dtype, sizes, seconds, str(table.path), table.lines)
        group = whole.take(np.array(rows))
        groups.append(replace(group, causal=causal == "yes", prepares_input=prepares == "yes"))
    return groups


def _without_unit_marks(name: str) -> str:
    """'Time (us)' is time_us, with either spelling of micro."""
    return column_name(re.sub(r"[()\[\]]", " ", re.sub("[\u00b5\u03bc]", "u", name)))


def _refuse_several_devices(table: Table) -> None:
    if "device" in table.names:
        devices = sorted({name.lower() for name in table.text("device").tolist()} - {""})
        if len(devices) > 1:
            named = ", ".join(devices[:4])
            raise ScenarioError(f"{table.path}: rows of {len(devices)} devices ({named}); keep one's")


def _kind(table: Table) -> str:
    for column, kind in _TELLING_COLUMN.items():
        if column in table.names:
            return kind
    raise ScenarioError(
        f"{table.path}, line {table.header_line}: no kernel sizes; give m, n, k for GEMMs; experts, "
        "rows_per_expert, n, k for grouped GEMMs; or seq_len, heads, head_dim for attention"
    )


def _sizes(table: Table, kind: str) -> dict[str, Floats]:
    sizes: dict[str, Floats] = {}
    for name, default in _SIZES[kind].items():
        if default is None:
            values = table.numbers(name)
        else:
            given = table.numbers(name, empty=np.nan) if name in table.names else np.full(len(table), np.nan)
            values = np.where(np.isnan(given), sizes[default] if isinstance(default, str) else default, given)
        if (wrong := (values < 1) | (values > LARGEST_SIZE) | (values % 1 != 0)).any():
            row = int(wrong.argmax())
            raise ScenarioError(
                f"{table.where(row)}: {name} is {values[row]:g}; "
                f"give a whole number from 1 to {LARGEST_SIZE:,}"
            )
        sizes[name] = values
    return sizes


def _seconds(table: Table) -> Floats:
    name = next((name for name in _SECONDS if name in table.names), None)
    if name is None:
        raise ScenarioError(
            f"{table.path}, line {table.header_line}: no column of times with a unit; "
            f"name it one of {', '.join(_SECONDS)}"
        )
    times = table.numbers(name)
    if (times <= 0).any():
        row = int(np.argmax(times <= 0))
        raise ScenarioError(
            f"{table.where(row)}: {name} is {times[row]:g}; give a time above 0, or drop the row"
        )
    return times * _SECONDS[name]


def _words(table: Table, name: str, meanings: Mapping[str, str], default: str) -> list[str]:
    """A column's cells in their usual spelling."""
    if name not in table.names:
        return [default] * len(table)
    cells = table.text(name).tolist()
    words = {cell: column_name(cell) for cell in dict.fromkeys(cells)}
    for cell, word in words.items():
        if word not in meanings:
            where, found = table.where(cells.index(cell)), repr(word[:40]) if word else "empty"
            raise ScenarioError(f"{where}: {name} is {found}; {suggestion(word, meanings)}")
    return [meanings[words[cell]] for cell in cells]
