"""Marks that stand in a script's text for values that only running it would give."""

import re

_UNSET, _OPAQUE, _END = "\ue000", "\ue001", "\ue002"  # private-use characters; a shell reads them as letters
_MARK = re.compile(rf"([{_UNSET}{_OPAQUE}])(\w*){_END}")


def unset(variable: str) -> str:
    return f"{_UNSET}{variable}{_END}"


def output_of(command: str) -> str:
    name = re.sub(r"\W", "", command)
    return f"{_OPAQUE}{name}{_END}"


def marks(text: str) -> str:
    return "".join(match[0] for match in _MARK.finditer(text))


def is_known(values: list[str]) -> bool:
    return bool(values) and not marks(values[0])


def without_unset(text: str) -> str:
    """As a shell started with an empty environment would have it."""
    return _MARK.sub(lambda match: "" if match[1] == _UNSET else match[0], text)


def shown(text: str) -> str:
    return _MARK.sub(lambda match: f"${match[2]}" if match[1] == _UNSET else f"$({match[2]} ...)", text)
