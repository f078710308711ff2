"""The options that every command takes."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sim.spec.errors import ScenarioError

if TYPE_CHECKING:
    from sim.spec.scenario import Scenario

Commands = dict[str, Callable[..., None]]
ScenarioName = Annotated[str, Argument(metavar="SCENARIO", help="A file, or the name of a shipped scenario.")]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a dotted key. Repeatable.")
]
Profile = Annotated[Path | None, Option(metavar="FILE", help="A partial scenario, laid over before --set.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Also write a self-contained report.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Local processes. Default: one for each core.")]
Out = Annotated[Path | None, Option(metavar="FILE", help="Also write the answer to a file.")]


def split_setting(text: str, option: str) -> tuple[str, str]:
    """KEY=VALUE as (key, value). `option` names the flag in the error."""
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise ScenarioError(f"{option} {text}: expected KEY=VALUE, as in {option} layout.ep=8")
    return key.strip(), value


def overrides(sets: list[str] | None) -> dict[str, Any]:
    """The --set options as dotted keys with values parsed as YAML, in the order in which they apply."""
    from sim.spec.documents import parse

    found: dict[str, Any] = {}
    for text in sets or ():
        key, value = split_setting(text, "--set")
        found.pop(key, None)  # a key that is set again takes its later place
        found[key] = parse(value, f"--set {key}")
    return found


def scenario_from(name: str, sets: list[str] | None, profile: Path | None) -> "Scenario":
    """Load a scenario with --profile and --set laid over it."""
    from sim.loading import load

    return load(name, overrides(sets), profile=profile)


def print_json(document: object) -> None:
    """Print one strict JSON document on standard output."""
    print(json.dumps(document, indent=2, allow_nan=False))
