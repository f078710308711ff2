"""What a few programs without side effects would print inside $(...). None of them is run."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from sim.formats.megatron import unknowns
from sim.formats.megatron.arithmetic import calculate
from sim.spec import documents

ValueOf = Callable[[str], str]


def output(command: list[str], value_of: ValueOf) -> str:
    """What a command would print, or a mark if only running it would tell."""
    match command:
        case ["echo", *words]:
            return " ".join(words)
        case ["expr", *words]:
            return calculate(" ".join(words), value_of)
        case ["pwd"]:
            return str(Path(value_of("0")).parent)
        case ["dirname", *_, path]:
            return str(Path(path).parent)
        case ["readlink" | "realpath", *_, path]:
            return path
        case ["yq", query, path] if ".MODEL_ARGS | to_entries" in query:
            # The MoE Model Zoo's launcher reads a copy, PATH.tmp, with the variables filled in.
            if os.path.isfile(path := path.removesuffix(".tmp")):  # noqa: PTH113 (Path raises on long names)
                return " ".join(yaml_words(Path(path), value_of))
    return unknowns.output_of(command[0] if command else "")


def yaml_words(path: Path, value_of: ValueOf) -> list[str]:
    """The command line of a YAML file that maps flags to values, at its top or in a section."""
    document = documents.read_mapping(path)
    words = []
    for section in (document, *(value for value in document.values() if isinstance(value, dict))):
        for flag, value in section.items():
            # A list is several words, except that a list of layers, as for --moe-layer-freq, is one.
            is_words = isinstance(value, list) and "freq" not in str(flag)
            text = " ".join(map(str, value)) if is_words else str(value)
            text = re.sub(r"\$\{?(\w+)\}?", lambda variable: value_of(variable[1]), text)
            if str(flag).startswith("--") and text.lower() not in ("false", "none"):
                words += [flag] if text.lower() == "true" else [flag, *text.split()]
    return words
