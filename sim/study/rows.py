"""A study's rows, `{settings, result}` or `{settings, error}`, as a flat table."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

_FIGURES = (
    "step_time_s", "mfu", "comm_share", "tokens_per_s", "tokens_per_s_per_device", "tflops_per_device",
    "hfu", "mfu_bf16", "comm_busy_share",
)  # fmt: skip
_GROUPS = ("memory", "breakdown_s", "network_bytes", "routing", "whole_run")


def as_text(value: Any) -> str:
    """A value as --set reads it."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def flatten(row: Row) -> Row:
    """A row as one flat mapping of its settings and figures, with keys such as `memory.peak_bytes`."""
    settings, result = row["settings"], row.get("result")
    flat = {
        key: as_text(value) if isinstance(value, list | dict) else value for key, value in settings.items()
    }
    flat |= {key: (result or {}).get(key) for key in _FIGURES}
    flat |= {key: value for key, value in row.items() if key not in ("settings", "result")}
    flat.setdefault("error", None)
    if result:
        flat |= {f"{group}.{key}": value for group in _GROUPS for key, value in (result[group] or {}).items()}
        flat["warnings"] = " ".join(result["warnings"])
    return flat


def frame(rows: Iterable[Row]) -> "pd.DataFrame":
    """A DataFrame of the flattened rows."""
    import pandas as pd

    return pd.DataFrame(map(flatten, rows))
