"""The shipped devices, clusters, models, software profiles and scenarios."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the two folders inside the package; a checkout has them beside it.
ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
FOLDERS = {
    "scenario": ROOT / "scenarios",
    "model": ROOT / "scenarios" / "models",
    "software": ROOT / "scenarios" / "software",
    "cluster": ROOT / "topologies" / "clusters",
    "device": ROOT / "topologies" / "devices",
}


def names(kind: str) -> list[str]:
    """The sorted names of the presets of a kind, which is a key of FOLDERS."""
    return sorted(path.stem for path in FOLDERS[kind].glob("*.yaml"))


def find(kind: str, name: str) -> Path | None:
    """The file of the preset with this kind and name, or None."""
    path = FOLDERS[kind] / f"{name.strip().lower()}.yaml"
    return path if len(name) < 100 and path.parent == FOLDERS[kind] and path.is_file() else None
