"""The vocabulary of a pipeline schedule."""

from typing import Literal, NamedTuple, cast

Kind = Literal["F", "B", "I", "W"]  # forward; whole backward; its input and its weight gradients


class Pass(NamedTuple):
    stage: int
    kind: Kind
    micro_batch: int

    def __str__(self) -> str:
        return f"{self.stage}{self.kind}{self.micro_batch}"


# One pass, or a forward and a backward that wait for both inputs and release both outputs together.
Action = tuple[Pass, ...]
Order = list[list[Action]]  # for each position along the pipeline


def show(action: Action) -> str:
    return "&".join(map(str, action))


def parse(text: str) -> Action:
    """From `2F0` or `0F3&7B1`."""

    def one(part: str) -> Pass:
        kind = part.strip("0123456789")
        stage, micro_batch = part.split(kind)
        return Pass(int(stage), cast(Kind, kind), int(micro_batch))

    return tuple(sorted(map(one, text.split("&")), key=lambda each: each.kind != "F"))


def input_of(each: Pass, stages: int) -> Pass | None:
    """The pass whose output this one needs. A backward's is given as `B`, split or not."""
    stage, kind, micro_batch = each
    if kind == "F":
        return Pass(stage - 1, "F", micro_batch) if stage else None
    if kind == "W":
        return Pass(stage, "B", micro_batch)
    return Pass(stage + 1, "B", micro_batch) if stage + 1 < stages else Pass(stage, "F", micro_batch)


def output_of(each: Pass) -> Pass:
    return Pass(each.stage, "B", each.micro_batch) if each.kind == "I" else each


def reader_of(each: Pass) -> Pass | None:
    """The pass of a neighbouring stage that would need this one's output; there may be no such stage."""
    stage, kind, micro_batch = each
    if kind == "W":
        return None
    return Pass(stage + 1, "F", micro_batch) if kind == "F" else Pass(stage - 1, "B", micro_batch)
