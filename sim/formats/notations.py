"""Numbers as spreadsheets write them: with a decimal point or comma, and marks between the thousands."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray


def _notation(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands}'\u2019\s]\d{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}  # by decimal mark
_TEXTS_AT_ONCE = 20_000
_GLANCE = 100  # texts; these usually rule one notation out, which halves the work


def readings(texts: NDArray[Any], *, dots_may_group: bool) -> list[NDArray[np.float64]]:
    """The values in each notation that is not ruled out, the decimal point's first; NaN where it fails."""
    if not (dots_may_group and (np.strings.find(texts, ".") >= 0).any()):
        with suppress(ValueError):
            return [texts.astype(np.float64)]
    likely = [mark for mark, notation in _NOTATIONS.items() if all(map(notation.fullmatch, texts[:_GLANCE]))]
    return [_reading(texts, decimal) for decimal in likely or _NOTATIONS]


def _reading(texts: NDArray[Any], decimal: str) -> NDArray[np.float64]:
    """NaN where a text is no number with this decimal mark."""
    values, notation = np.full(len(texts), np.nan), _NOTATIONS[decimal]
    for first in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = texts[first : first + _TEXTS_AT_ONCE].tolist()
        if numbers := {at: text for at, text in enumerate(batch, first) if notation.fullmatch(text)}:
            # One substitution for them all is several times quicker than one for each.
            plain = re.sub(rf"[^-+\deE{decimal};]", "", ";".join(numbers.values())).replace(",", ".")
            values[list(numbers)] = list(map(float, plain.split(";")))
    return values
