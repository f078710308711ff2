"""The options of `run` that ask for traces."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sim.spec.errors import ScenarioError

if TYPE_CHECKING:
    from sim.spec.scenario import Scenario

Trace = Annotated[
    Path | None, Option(metavar="FILE", help="Also write a Chrome trace, for Perfetto; .gz packs it.")
]
Hta = Annotated[Path | None, Option(metavar="FOLDER", help="Also write traces for HolisticTraceAnalysis.")]
Ranks = Annotated[
    list[str] | None,
    Option(
        metavar="0,8-15|all", help="Ranks to trace. Default: one a stage, and those on the critical path."
    ),
]
_INPUT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".npy", ".npz", ".parquet", ".pt", ".yaml", ".yml")
_RANKS = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def chosen_ranks(texts: list[str], scenario: "Scenario") -> list[int]:
    """The global ranks that --ranks names, sorted and checked against the cluster."""
    from sim.analysis.timeline import check_ranks

    ranks: set[int] = set()
    text = " ".join(texts)
    for word in set(re.findall(r"[^\s,;\[\]]+", re.sub(r"\s*-\s*", "-", text.lower()))) or {""}:
        match = _RANKS.fullmatch(f"0-{scenario.cluster.devices - 1}" if word == "all" else word)
        if not match or (last := int(match[2] or match[1])) < (first := int(match[1])):
            raise ScenarioError(f"--ranks {text}: expected ranks and rising ranges, as in 0,8-15, or 'all'")
        check_ranks(scenario, [last])
        ranks.update(range(first, last + 1))
    return sorted(ranks)


def check_not_an_input(trace: Path) -> None:
    """Refuse a data file's suffix: --trace is easily taken for `routing.trace`, and would overwrite it."""
    if trace.suffix.lower() in _INPUT_SUFFIXES:
        raise ScenarioError(
            f"--trace {trace}: this option writes a Chrome trace, so name a .json file. "
            f"To replay expert loads, use --set routing.trace={trace}"
        )


def hta_outputs(folder: Path, ranks: list[int]) -> set[Path]:
    """What --hta may write: these ranks' files and any other rank's that is there, or else the new folder."""
    if folder.is_file():
        raise ScenarioError(f"--hta {folder}: it is a file; name a folder")
    files = {*(folder / f"rank-{rank}.json" for rank in ranks), *folder.glob("rank-*.json")}
    return files if folder.is_dir() else {folder}
