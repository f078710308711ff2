"""The columns in which pages list results, and the words for their settings."""

import json
from collections.abc import Mapping
from typing import Any

from sim.report import numbers

HEADERS = ("step time", "MFU", "communication", "tokens/s a device", "peak memory", "fits")


def figures(result: Mapping[str, Any]) -> tuple[str, ...]:
    return (
        numbers.seconds(result["step_time_s"]),
        numbers.percent(result["mfu"]),
        numbers.percent(result["comm_share"]),
        f"{result['tokens_per_s_per_device']:,.0f}",
        numbers.gib(result["memory"]["peak_bytes"]),
        "yes" if result["memory"]["fits"] else "no",
    )


def value_text(value: object) -> str:
    """As it is written after --set."""
    return value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")


def settings_text(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{key.split('.', 1)[-1]} {value_text(value)}" for key, value in settings.items())
