"""Scripts, logs and other files that are read as text."""

from pathlib import Path

from sim.spec import documents, limits
from sim.spec.errors import ScenarioError

LOG_BYTES = 256 * 2**20


def read_text(path: Path, limit: int = limits.DOCUMENT_BYTES) -> str:
    """With Unix line ends. A stray byte in a comment or a progress bar does no harm."""
    text = documents.read_bytes(path, limit).decode("utf-8-sig", errors="replace")
    if "\0" in text[:1024]:
        raise ScenarioError(f"{path}: not text; save it as plain text in UTF-8")
    if not text.strip():
        raise ScenarioError(f"{path}: the file is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")
