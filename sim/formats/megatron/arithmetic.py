"""A shell's whole-number arithmetic."""

import ast
import operator
import re
from collections.abc import Callable

from sim.formats.megatron import unknowns

_LARGEST = 2**63
_OPERATORS: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: abs(a) // abs(b) * (-1 if a * b < 0 else 1),
    ast.Mod: lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
    ast.Pow: lambda a, b: int(a ** min(b, 64)),
    ast.LShift: lambda a, b: a << min(b, 64),
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def calculate(text: str, value_of: Callable[[str], str]) -> str:
    """The value of an expression as text, or the marks of the unknown values that it depends on."""
    if marks := unknowns.marks(text):
        return marks
    text = re.sub(r"\b[A-Za-z_]\w*", lambda name: f"({value_of(name[0])})", text)
    if marks := unknowns.marks(text):
        return marks
    try:
        return str(_value(ast.parse(" ".join(text.split()), mode="eval").body))
    except (SyntaxError, ValueError, ArithmeticError, KeyError, RecursionError, MemoryError):
        return unknowns.output_of("arithmetic")


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(value=int(number)):
            result = number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            result = -_value(operand)
        case ast.BinOp(left=left, op=op, right=right):
            result = _OPERATORS[type(op)](_value(left), _value(right))
        case ast.Compare(left=left, ops=[comparison], comparators=[right]):
            result = int(_OPERATORS[type(comparison)](_value(left), _value(right)))
        case _:
            raise ValueError
    if abs(result) > _LARGEST:
        raise OverflowError
    return result
