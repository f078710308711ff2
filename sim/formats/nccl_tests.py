"""The raw output of nccl-tests and rccl-tests."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sim.formats.plain_text import read_text
from sim.spec.errors import either, located

# Bus bandwidth over algorithm bandwidth, for a number of ranks.
_BUS_FACTORS: dict[str, Callable[[int], float]] = {
    "all_reduce": lambda ranks: 2 * (ranks - 1) / ranks,
    "all_gather": lambda ranks: (ranks - 1) / ranks,
    "reduce_scatter": lambda ranks: (ranks - 1) / ranks,
    "all_to_all": lambda ranks: (ranks - 1) / ranks,
    "send_recv": lambda ranks: 1.0,
}
_NUMBER = r"(\d{1,20}(?:\.\d+)?(?:e[-+]?\d\d?)?)"
_ROW = re.compile(
    r"(?<!\S)(\d{1,18})\s+(\d{1,18})\s+([a-z]\w*)\s+(?:([a-z]+)\s+)?(?:(-?\d+)\s+)?"
    rf"{_NUMBER}\s+(\d{{1,9}}\.\d+)\s+(\d{{1,9}}\.\d+)(?!\S)"
)
_RANK = re.compile(
    r"Rank\s+(?P<rank>\d{1,9})\s+(?:Group\s+(?P<group>\d+)\s+)?Pid\s+\d+\s+on\s+(?P<host>\S+)\s+"
    r"device\s+\d+\s+\[\S*\]\s*(?P<device>.*)"
)
_ELEMENT_BYTES = {"double": 8, "float": 4, "half": 2, "bfloat16": 2, "int32": 4, "int8": 1, "uint8": 1}


@dataclass(frozen=True)
class CollectiveLog:
    """One run of nccl-tests: the collective, its ranks, and its time at each size."""

    collective: str  # all_reduce, all_gather, reduce_scatter, all_to_all or send_recv
    ranks: int
    nodes: int | None  # None where neither the log nor its name says
    device: str | None  # as the driver names it
    rows: tuple[tuple[int, float], ...]  # nccl-tests' size in bytes; seconds out of place


@dataclass(frozen=True)
class _Row:
    size: int
    shards: int  # size over the bytes of `count` elements; 0 for an unknown type
    reduces: bool
    seconds: float
    algbw: float
    busbw: float


def read_nccl_tests(path: Path) -> CollectiveLog:
    """The run that a log holds. What the log does not state is taken from its name or its rows."""
    text = read_text(path)
    with located(path, ValueError):
        return _log(text, path.stem)


def _log(text: str, name: str) -> CollectiveLog:
    lines = text.split("\n")
    parsed = [_row(match) for line in lines if (match := _ROW.search(line))]
    rows = [row for row in parsed if row.size and row.seconds]
    if not rows:
        raise ValueError("no rows of size, count, type, time, algbw and busbw; give nccl-tests' own output")
    listed = {int(match["rank"]): match for line in lines if (match := _RANK.search(line))}
    if any(int(match["group"] or 0) for match in listed.values()):
        raise ValueError("the ranks are split into groups; run without NCCL_TESTS_SPLIT")
    fastest = max(rows, key=lambda row: row.algbw)
    stated = _stated_collective(text, name)
    named_ranks = _number_in(name, "ranks?|gpus?")
    ranks = max(listed) + 1 if listed else named_ranks or _implied_ranks(stated, fastest)
    collective = stated or _implied_collective(fastest, ranks)
    for row in rows:
        if not _agrees(row, collective, ranks):
            found = f"busbw {row.busbw} and algbw {row.algbw} at {row.size} bytes"
            raise ValueError(
                f"{found} do not fit {collective} on {ranks} ranks; keep one whole test in a file"
            )
    hosts = {match["host"] for match in listed.values()}
    nodes = len(hosts) if len(listed) == ranks else _number_in(name, "nodes?")
    device = next((match["device"].strip() or None for match in listed.values()), None)
    return CollectiveLog(collective, ranks, nodes, device, tuple((row.size, row.seconds) for row in rows))


def _row(match: re.Match[str]) -> _Row:
    size, count, dtype, reduction, _root, microseconds, algbw, busbw = match.groups()
    counted_bytes = int(count) * _ELEMENT_BYTES.get(dtype, 0)
    return _Row(
        size=int(size),
        shards=int(size) // counted_bytes if counted_bytes else 0,
        reduces=reduction not in (None, "none"),
        seconds=float(microseconds) * 1e-6,
        algbw=float(algbw),
        busbw=float(busbw),
    )


def _number_in(name: str, unit: str) -> int | None:
    match = re.search(rf"(?<![a-z\d])(\d{{1,9}})[-_ ]?(?:{unit})", name.lower())
    return int(match[1]) if match and int(match[1]) else None


def _stated_collective(text: str, name: str) -> str | None:
    known = {collective.replace("_", ""): collective for collective in _BUS_FACTORS}
    tests = {test.replace("_", "") for test in re.findall(r"test starting: (\w+)_perf", text)}
    if len(tests) > 1:
        raise ValueError(f"it holds several tests ({', '.join(sorted(tests))}); save each in its own file")
    if tests - known.keys():
        raise ValueError(f"{tests.pop()} is not modelled; measure {either(_BUS_FACTORS)}")
    letters = tests.pop() if tests else re.sub("[^a-z]", "", name.lower())
    return next((collective for key, collective in known.items() if key in letters), None)


def _agrees(row: _Row, collective: str, ranks: int) -> bool:
    """Whether a row's busbw and algbw fit this collective, within the rounding of the printed figures."""
    return math.isclose(row.busbw, row.algbw * _BUS_FACTORS[collective](ranks), abs_tol=0.0151)


def _implied_ranks(collective: str | None, row: _Row) -> int:
    if row.shards > 1:
        return row.shards
    gap = 2 * row.algbw - row.busbw
    if collective in (None, "all_reduce") and row.reduces and gap > 0:
        ranks = round(2 * row.algbw / gap)
        fitting = [n for n in (ranks - 1, ranks, ranks + 1) if n > 1 and _agrees(row, "all_reduce", n)]
        if len(fitting) == 1:
            return fitting[0]
    raise ValueError("the rank count is not stated; keep the '# Rank' lines, or put it in the name: 16ranks")


def _implied_collective(row: _Row, ranks: int) -> str:
    fitting = [
        collective
        for collective in _BUS_FACTORS
        if _agrees(row, collective, ranks) and row.reduces == ("reduce" in collective)
    ]
    if len(fitting) != 1:
        choices = either(fitting or _BUS_FACTORS)
        raise ValueError(f"the collective is not stated; put {choices} in the file's name")
    return fitting[0]
