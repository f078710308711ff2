"""A file with the length of a document, in tokens, on each line."""

import re
from itertools import takewhile
from pathlib import Path

import numpy as np

from sim.formats.plain_text import LOG_BYTES, read_text
from sim.spec import limits
from sim.spec.arrays import Ints
from sim.spec.errors import ScenarioError
from sim.spec.units import parse_count

_MISSING = re.compile(r"nan|inf(inity)?|n/?a|null|none", re.IGNORECASE)
_WORD = re.compile(r"[^\W\d]{2}")


def read_lengths(path: Path) -> Ints:
    """The lengths. A title or header above them, empty lines and `#` comments are passed over."""
    lines = read_text(path, LOG_BYTES).split("\n")
    title = list(takewhile(_is_title, lines))
    if not (lines := lines[(skipped := len(title)) :]):
        raise ScenarioError(f"{path}: no document lengths; write one count of tokens on each line")
    header = next((line for line in reversed(title) if line.strip()), "")
    if all("," in line.partition("#")[0].strip(" ,") for line in (header, lines[0])):
        raise ScenarioError(f"{path}, line {skipped + 1}: several columns; keep only the lengths")
    values = {}
    for line in dict.fromkeys(lines):  # lengths repeat, so each is read once
        try:
            values[line] = _length(line)
        except ValueError:
            where = f"{path}, line {skipped + lines.index(line) + 1}"
            raise ScenarioError(
                f"{where}: {line.strip()[:40]!r} is not one document's count of tokens"
            ) from None
    lengths = np.fromiter(map(values.__getitem__, lines), np.int64, len(lines))
    if not lengths.any():
        raise ScenarioError(f"{path}: all documents are empty")
    return lengths[lengths > 0]


def _is_title(line: str) -> bool:
    text = line.partition("#")[0]
    return not _MISSING.fullmatch(text.strip()) and (bool(_WORD.search(text)) or not re.search(r"\d", text))


def _length(line: str) -> int:
    """0 for a line without one."""
    cell = line.partition("#")[0].strip(" \t,;\"'[]")
    if re.fullmatch(r"\d{1,3}\.\d{3}", cell):  # a thousands separator, or a decimal point
        raise ValueError(cell)
    length = parse_count(cell) if cell else 0
    if not 0 <= length <= limits.DOCUMENT_TOKENS:
        raise ValueError(cell)
    return length
