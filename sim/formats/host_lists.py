"""Slurm's host lists, such as gpu[01-08]."""

import itertools
import math
import re

MOST_NAMES = 2**20


def expand_hosts(text: str, most: int = MOST_NAMES) -> list[str]:
    """The names of a host list such as gpu[01-08,12],login; counted before they are written out."""
    if not re.fullmatch(r"(?:[^\[\]]|\[\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*\])*", text):
        raise ValueError(f"'{text[:40]}' is no host list; write as in gpu[01-08,12]")
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text):
        parts = re.split(r"[\[\]]", pattern)  # text and ranges in turn
        ranges = [_ranges(part) for part in parts[1::2]]
        count = math.prod(sum(numbers.stop - numbers.start for numbers, _ in each) for each in ranges)
        if len(names) + count > most:
            raise ValueError(f"more names than the limit of {MOST_NAMES:,}")
        choices = [[part] for part in parts]
        choices[1::2] = [[str(n).zfill(width) for numbers, width in each for n in numbers] for each in ranges]
        names += map("".join, itertools.product(*choices))
    return names


def _ranges(text: str) -> list[tuple[range, int]]:
    """The ranges inside one bracket, each with the width that its numbers are padded to."""
    ranges = []
    for span in text.split(","):
        first, _, last = span.partition("-")
        if int(last or first) < int(first):
            raise ValueError(f"the range [{span}] runs backwards; write [{last}-{first}]")
        ranges.append((range(int(first), int(last or first) + 1), len(first)))
    return ranges
