"""How far to trust a step time, from the errors on comparable measured runs."""

from typing import NamedTuple

from sim.spec.scenario import Scenario


class Confidence(NamedTuple):
    factors: tuple[float, float] | None  # on the step time
    basis: str
    outside: list[str]  # what no measured run covers


def confidence(scenario: Scenario) -> Confidence:
    return Confidence(None, "No error has been measured.", ["all of it"])
