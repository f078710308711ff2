"""What the rules of a scenario have in common: each yields the key at fault and a message with a way out."""

import math
from collections.abc import Iterator

from sim.spec.errors import either

Violations = Iterator[tuple[str, str]]


def divisors(number: int) -> list[int]:
    """All divisors of a number, in rising order."""
    small = [d for d in range(1, math.isqrt(number) + 1) if number % d == 0]
    return sorted({*small, *(number // d for d in small)})


def nearest(value: int, allowed: list[int]) -> str:
    """The allowed values on either side, as words."""
    below = [choice for choice in allowed if choice < value][-1:]
    return either(below + [choice for choice in allowed if choice > value][:1])


def multiples(value: int, step: int) -> str:
    """The multiples of `step` on either side, as words."""
    return either(near for near in (value // step * step, (value // step + 1) * step) if near)


def split(count: int, things: str, axis: str, degree: int) -> Violations:
    """The rule that a degree of the layout divides a count."""
    if count % degree:
        way_out = nearest(degree, divisors(count))
        yield f"layout.{axis}", f"{count} {things} do not divide over {axis} = {degree}; try {way_out}"
