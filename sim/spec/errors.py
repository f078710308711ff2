"""The one error that bad input raises, and helpers for its wording."""

import difflib
from collections.abc import Iterable


class ScenarioError(ValueError):
    """Bad input. The message names the cause and a way out."""


def suggestion(word: str, known: Iterable[str]) -> str:
    names = sorted(known)
    nearest = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.6)
    return f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(names)}"


def either(values: Iterable[object]) -> str:
    return " or ".join(str(value) for value in values)
