"""Scripts, logs and other files that are read as text."""

import re
from pathlib import Path

from sim.spec import documents, limits
from sim.spec.errors import ScenarioError

LOG_BYTES = 256 * 2**20
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")


def read_text(path: Path, limit: int = limits.DOCUMENT_BYTES) -> str:
    """A text file of at most `limit` bytes, with Unix line ends and without colour codes.

    Bytes that are not UTF-8 are replaced, since one in a comment or a progress bar does no harm.
    """
    text = documents.read_bytes(path, limit).decode("utf-8-sig", errors="replace")
    if "\0" in text[:1024]:
        raise ScenarioError(f"{path}: not text; save it as plain text in UTF-8")
    if not text.strip():
        raise ScenarioError(f"{path}: the file is empty")
    text = _COLOUR_CODE.sub("", text).replace("\N{NO-BREAK SPACE}", " ")  # from a terminal or a web page
    return text.replace("\r\n", "\n").replace("\r", "\n")
