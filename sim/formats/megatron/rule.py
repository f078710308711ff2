"""A row of the table of obstacles."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from sim.formats.megatron.job import Job

# refused: by the parser, validate_args or a config's own checks, before anything is built.
# fails: later, as the model is built or in its first steps.
# no_flag: the job starts, but not as it was simulated.
Outcome = Literal["refused", "fails", "no_flag"]


class Rule(NamedTuple):
    """One thing that Megatron cannot run."""

    name: str
    outcome: Outcome
    key: str  # the scenario key to change
    reason: str  # a template over the job
    applies: Callable[[Job], object]
