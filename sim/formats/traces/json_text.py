"""JSON and its arrays, with faults named."""

import codecs
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from sim.spec.errors import ScenarioError


def parse(text: bytes, path: Path, first_line: int = 1) -> Any:
    """One JSON value. `first_line` is the line of `path` that `text` starts on, for errors."""
    try:
        return orjson.loads(text.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        line = first_line + min(error.lineno - 1, text.rstrip().count(b"\n"))
        if not text.strip():
            problem = "it is empty"
        elif error.doc and error.pos >= len(error.doc.rstrip()) - 1:
            problem = "the JSON is cut off; copy the file again, or remove the unfinished step"
        else:
            problem = f"not valid JSON at {error.doc[error.pos : error.pos + 12]!r}: {error.msg}"
        raise ScenarioError(f"{path}, line {line}: {problem}") from None


def number_array(nested: object, where: str, most_axes: int) -> NDArray[Any]:
    """Nested lists of numbers. `where` ends in their key."""
    shape: list[int] = []
    first = nested
    while isinstance(first, list) and first and len(shape) < most_axes:
        shape.append(len(first))
        first = first[0]
    if not shape:
        raise ScenarioError(f"{where} is {str(nested)[:40]}; expected lists of numbers")
    _check(nested, shape, where)
    return np.array(nested, dtype=np.float64)


def _check(nested: object, shape: list[int], where: str) -> None:
    if not isinstance(nested, list) or len(nested) != shape[0]:
        found = f"has {len(nested)} entries" if isinstance(nested, list) else "is no list"
        raise ScenarioError(f"{where} {found}, but the first of its kind has {shape[0]}")
    if len(shape) > 1:
        for index, inner in enumerate(nested):
            _check(inner, shape[1:], f"{where}[{index}]")
    elif not set(map(type, nested)) <= {int, float}:
        index = next(index for index, value in enumerate(nested) if type(value) not in (int, float))
        raise ScenarioError(
            f"{where}[{index}] is {orjson.dumps(nested[index]).decode()[:40]}; expected a number"
        )
