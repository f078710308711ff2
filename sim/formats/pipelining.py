"""A pipeline schedule in the CSV format of torch.distributed.pipelining."""

import csv
import re
from pathlib import Path

from sim.formats.plain_text import read_text
from sim.spec.errors import ScenarioError, located

_ACTION = r"(\d{1,9})([FBIW])(\d{1,9})"
_COMPUTE = re.compile(rf"{_ACTION}|\({_ACTION};{_ACTION}\)OVERLAP_F_B|{_ACTION}&{_ACTION}")
# Transfers, which the simulator places itself, and a row's label.
_PASSED_OVER = re.compile(r"\d+(?:(?:SEND|RECV)_[FB]\d+|UNSHARD|RESHARD|REDUCE_GRAD)|RANK\d+:?")


def read_order(path: Path) -> tuple[tuple[str, ...], ...]:
    """The compute actions of a schedule file, as a row for each pipeline rank.

    Cells are as in 0F3, 1B2, 1I2, 1W2 or, for an overlapped forward and backward, 0F3&7B1.
    """
    rows: list[tuple[str, ...]] = []
    for number, line in enumerate(read_text(path).upper().split("\n"), start=1):
        if line.lstrip().startswith("#"):
            continue
        with located(f"{path}, line {number}", ValueError, csv.Error):
            cells = [cell for cell in _cells(line) if not _PASSED_OVER.fullmatch(cell)]
            if cells and (rows or any(map(_COMPUTE.fullmatch, cells))):  # else a title or a header
                rows.append(tuple(map(_normalise, cells)))
    if not rows:
        raise ScenarioError(f"{path}: no actions; write a row for each rank, as in 0F0,0F1,0B0,0B1")
    return tuple(rows)


def _cells(line: str) -> list[str]:
    """A line's cells. Tabs and semicolons separate them too, but for the semicolon inside a pair."""
    commas = re.sub(r"\t|;(?![^(),;]*\))", ",", line)
    return [cell for written in next(csv.reader([commas.replace(" ", "")]), []) if (cell := written.strip())]


def _normalise(cell: str) -> str:
    if not _COMPUTE.fullmatch(cell):
        example = "stage, F, B, I or W, and micro-batch, as in 0F3 or (0F3;7B1)OVERLAP_F_B"
        raise ValueError(f"'{cell[:40]}' is no action; a cell holds {example}")
    actions = sorted(re.findall(_ACTION, cell), key=lambda action: action[1] != "F")  # the forward first
    if len(actions) == 2 and actions[0][1] + actions[1][1] not in ("FB", "FI"):
        raise ValueError(f"'{cell}' must pair one forward with one backward")
    return "&".join(f"{int(stage)}{kind}{int(batch)}" for stage, kind, batch in actions)
