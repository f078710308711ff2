"""Writes fitted constants into a preset, and keeps its comments and layout."""

from collections.abc import Mapping
from pathlib import Path

from ruamel.yaml import YAML


def update_preset(path: Path, values: Mapping[str, object]) -> None:
    """Set each dotted key, adding the mappings that lead to it."""
    yaml = YAML()
    yaml.width = 110
    yaml.preserve_quotes = True
    yaml.representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    document = yaml.load(path)
    for dotted, value in values.items():
        *parents, key = dotted.split(".")
        section = document
        for parent in parents:
            section = section.setdefault(parent, {})
        section[key] = value
    yaml.dump(document, path)


def rounded(value: float) -> float:
    """Three significant digits: no fit here knows more."""
    return float(f"{value:.3g}")


def microseconds(seconds: float) -> str:
    return f"{rounded(seconds * 1e6):g} us"
