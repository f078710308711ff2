"""Lists of layers, which Megatron evaluates as Python and this parses, and pipeline layout strings."""

import ast
import itertools
import re
from collections.abc import Sequence

from sim.spec import limits

_LONGEST_LAYOUT = 8 * limits.LAYERS


def layer_list(text: str, layers: int) -> list[bool]:
    """A choice for each layer, from an expression such as ([0]*3+[1]*58)."""
    try:
        value = _evaluate(ast.parse(text[: 16 * limits.LAYERS].strip(), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        value = None
    if not isinstance(value, list) or not set(value) <= {0, 1}:
        raise ValueError("expected a number, or a list of 0 and 1 such as [0]*3+[1]*58")
    if len(value) != layers:
        raise ValueError(f"{len(value)} entries for {layers} layers; give one for each")
    return [bool(entry) for entry in value]


def _evaluate(node: ast.expr) -> int | list[int]:
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.List(elts=entries):
            return [value if isinstance(value := _evaluate(entry), int) else -1 for entry in entries]
        case ast.BinOp(left=left, op=op, right=right):
            return _combine(_evaluate(left), op, _evaluate(right))
    raise SyntaxError


def _combine(left: int | list[int], op: ast.operator, right: int | list[int]) -> int | list[int]:
    match left, op, right:
        case (list(entries), ast.Mult(), int(times)) | (int(times), ast.Mult(), list(entries)):
            _check_length(max(1, len(entries)) * abs(times), limits.LAYERS)
            return entries * times
        case list(first), ast.Add(), list(second):
            _check_length(len(first) + len(second), limits.LAYERS)
            return first + second
        case int(first_number), ast.Add() | ast.Sub(), int(second_number):
            return first_number + (second_number if isinstance(op, ast.Add) else -second_number)
    raise SyntaxError


def _check_length(length: int, most: int) -> None:
    if length > most:
        raise ValueError(f"longer than the limit of {most:,} entries")


def write_layer_list(choices: Sequence[bool]) -> str:
    """The expression that `layer_list` reads back as these choices."""
    runs = [f"[{int(choice)}]*{len(list(run))}" for choice, run in itertools.groupby(choices)]
    return "+".join(runs) if len(runs) <= 4 else f"[{','.join(str(int(choice)) for choice in choices)}]"


def layout_stages(text: str) -> list[str]:
    """Each stage's letters, in model order: E for the embedding, t a layer, m an MTP layer, L the loss."""
    letters = re.sub(r"[,\s\\]", "", text)
    for repeat in (r"\(([^()]*)\)\*(\d{1,9})", r"([Etm|L])\*(\d{1,9})"):
        _check_length(
            sum(len(part) * int(times) for part, times in re.findall(repeat, letters)), _LONGEST_LAYOUT
        )
        letters = re.sub(repeat, lambda match: match[1] * int(match[2]), letters)
    if not re.fullmatch("Et*m*L", letters.replace("|", "")) or letters[0] + letters[-1] != "EL":
        raise ValueError("expected E, the layers t, any MTP layers m, and L, in stages as in Et|(tt|)*30mL")
    return letters.split("|")


def write_layout(stage_layers: Sequence[int], mtp_layers: int) -> str:
    """The --pipeline-model-parallel-layout string for these layers in each stage."""
    stages = [f"t*{count}" if count > 3 else "t" * count for count in stage_layers]
    stages[0] = "E" + stages[0]
    runs = [(stage, len(list(run))) for stage, run in itertools.groupby(stages[:-1])]
    body = "".join(f"({stage}|)*{times}" if times > 1 else f"{stage}|" for stage, times in runs)
    return f"{body}{stages[-1]}{'m' * mtp_layers}L"
