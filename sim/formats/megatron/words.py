"""The expansion of a shell's words: quotes, variables, arrays and arithmetic."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from sim.formats.megatron import unknowns
from sim.formats.megatron.arithmetic import calculate

Variables = dict[str, dict[str, str]]  # every variable as an array; "@" holds the arguments

_BREAK = "\x1f"  # between two fields of one word
_HOLES = {
    "string",
    "raw_string",
    "ansi_c_string",
    "expansion",
    "arithmetic_expansion",
    "command_substitution",
}
_ESCAPE_OR_VARIABLE = re.compile(r"\\(.)|\$([A-Za-z_]\w*|[\d@*#])", re.DOTALL)
_PARAMETER = re.compile(rb"\s*\$\{([#!]?)(\w+|[@*#])(?:\[([^\]]*)\])?(:?[-=+?]|,,|\^\^)?")


def source(node: Node) -> str:
    """A syntax node's text."""
    return (node.text or b"").decode(errors="replace")


def as_array(values: Sequence[str]) -> dict[str, str]:
    """Values as a bash array, indexed from "0"."""
    return {str(index): value for index, value in enumerate(values)}


def adjacent(nodes: Sequence[Node]) -> list[list[Node]]:
    """Nodes grouped into words. Those that touch are one, though the parser splits some: [0]*$N+[1]."""
    words: list[list[Node]] = []
    for node in nodes:
        if words and words[-1][-1].end_byte == node.start_byte:
            words[-1].append(node)
        elif node.type != "comment":
            words.append([node])
    return words


@dataclass
class Words:
    """A shell's variables, and the expansion of words with them."""

    variables: Variables
    output_of: Callable[[Node], str]  # of a command substitution
    spend: Callable[[int], None]  # is told of every character produced

    def value(self, name: str) -> str:
        """The value of $name, or the mark of an unset variable."""
        if name == "#":
            return str(len(self.variables.get("@", {})))
        if name in ("@", "*"):
            return _BREAK.join(self.variables.get("@", {}).values())
        array, index = ("@", str(int(name) - 1)) if name.isdecimal() and name != "0" else (name, "0")
        return self.variables.get(array, {}).get(index, unknowns.unset(name))

    def fields(self, nodes: Sequence[Node]) -> list[str]:
        """The arguments that these nodes expand to, after word splitting."""
        return [field for word in adjacent(nodes) for field in self._word(word).split(_BREAK) if field]

    def text(self, *word: Node) -> str:
        """One word, expanded without word splitting."""
        return self._word(word).replace(_BREAK, " ")

    def here_document(self, body: Node) -> str:
        """A here-document's expanded text."""
        return self._inside(body, 0, 0, quoted=True).replace(_BREAK, " ")

    def arithmetic(self, node: Node) -> str:
        """The value of $((...)) or ((...)) as text, or the marks of what it depends on."""
        opening, closing = node.children[0], node.children[-1]
        text = self._inside(node, opening.end_byte - node.start_byte, len(source(closing)), quoted=True)
        return calculate(text, self.value)

    def _word(self, nodes: Sequence[Node]) -> str:
        content = b"".join(node.text or b"" for node in nodes)
        return self._interpolate(content, nodes[0].start_byte, nodes, quoted=False) if nodes else ""

    def _inside(self, node: Node, head: int, tail: int, quoted: bool) -> str:
        """A node's text without its first `head` and last `tail` bytes."""
        content = node.text or b""
        return self._interpolate(
            content[head : len(content) - tail], node.start_byte + head, node.children, quoted
        )

    def _interpolate(self, content: bytes, start: int, nodes: Sequence[Node], quoted: bool) -> str:
        pieces, done = [], 0
        for hole in _holes(nodes):
            written = hole.text or b""
            begins = hole.end_byte - len(written.lstrip()) - start  # the parser counts spaces before it in
            if begins >= done:
                pieces += [self._literal(content[done:begins], quoted), self._fill(hole, quoted)]
                done = hole.end_byte - start
        return "".join([*pieces, self._literal(content[done:], quoted)])

    def _literal(self, content: bytes, quoted: bool) -> str:
        def replace(match: re.Match[str]) -> str:
            if match[2]:
                return self._produced(self.value(match[2]), quoted)
            if match[1] == "\n":
                return ""
            return match[0] if quoted and match[1] not in '$`"\\' else match[1]

        return _ESCAPE_OR_VARIABLE.sub(replace, content.decode(errors="replace"))

    def _produced(self, value: str, quoted: bool) -> str:
        self.spend(len(value))
        return value if quoted else re.sub(r"\s+", _BREAK, value)

    def _fill(self, hole: Node, quoted: bool) -> str:
        match hole.type:
            case "string":
                return self._inside(hole, (hole.text or b"").find(b'"') + 1, 1, quoted=True)
            case "raw_string" | "ansi_c_string":
                return source(hole).partition("'")[2][:-1]
            case "arithmetic_expansion":
                return self.arithmetic(hole)
            case "command_substitution" if (start := (hole.text or b"").find(b"$((")) in (0, 1):
                # Inside ${...}, the parser takes arithmetic for a subshell.
                return calculate(self._inside(hole, start + 3, 2, quoted=True), self.value)
            case "command_substitution":
                return self._produced(self.output_of(hole), quoted)
        return self._produced(self._parameter(hole), quoted)

    def _parameter(self, node: Node) -> str:
        content = node.text or b""
        match = _PARAMETER.match(content)
        if not match or match[1] == b"!" or (not match[4] and content[match.end() :] != b"}"):
            return unknowns.output_of("expansion")
        name, operator = match[2].decode(), (match[4] or b"").decode()
        value = self.value(name) if match[3] is None else self._element(name, match[3])
        known = unknowns.without_unset(value)
        if match[1]:
            return str(len(self.variables.get(name, {}) if match[3] in (b"@", b"*") else known))
        if operator in (",,", "^^"):
            return value.lower() if operator == ",," else value.upper()
        is_set = bool(known) or (not value and ":" not in operator)
        if operator.endswith("+"):
            return self._inside(node, match.end(), 1, quoted=False) if is_set else ""
        if is_set or not operator.endswith(("-", "=")):
            return value
        default = self._inside(node, match.end(), 1, quoted=False)
        if operator.endswith("="):
            self.variables[name] = {"0": default.replace(_BREAK, " ")}
        return default

    def _element(self, name: str, subscript: bytes) -> str:
        array = self.variables.get(name, {})
        if subscript in (b"@", b"*"):
            return _BREAK.join(array.values()) if name in self.variables else unknowns.unset(name)
        index = self._literal(re.sub(rb"[{}\"']", b"", subscript), quoted=True)
        return array.get(index if index in array else calculate(index, self.value), unknowns.unset(name))


def _holes(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        if node.type in _HOLES:
            yield node
        else:
            yield from _holes(node.children)
