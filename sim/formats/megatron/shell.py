"""Follows a bash script's variables, branches, functions and includes to its commands. Nothing is run."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from sim.formats.megatron import slurm_options, unknowns, utilities
from sim.formats.megatron.conditions import Truth, holds, negate
from sim.formats.megatron.words import Variables, Words, adjacent, as_array, source
from sim.formats.plain_text import read_text
from sim.spec import limits
from sim.spec.errors import ScenarioError

SCRIPT_BYTES = 2**20
_WORK, _STATEMENT_WORK = 10_000_000, 200  # in characters expanded
_SHELLS = ("bash", "sh", "sbatch")
_BUILTINS = ("source", ".", "eval", "return", "shift", "true", "false")
_SEQUENCES = {
    "program", "compound_statement", "do_group", "subshell", "pipeline", "variable_assignments",
    "else_clause", "case_item",
}  # fmt: skip


class _Return(Exception):
    pass


class Shell:
    """An interpreter of bash that runs nothing: it hands each command's expanded words to `visit`."""

    def __init__(self, variables: Variables, visit: Callable[[list[str], "Shell"], None]) -> None:
        self.words = Words(variables, self._output_of, self._spend)
        self.notes: list[str] = []
        self.line = 0  # in the outermost file
        self._visit = visit
        self._functions: dict[str, Node] = {}
        self._folders: list[Path] = []
        self._work = self._depth = 0

    def follow_file(self, path: Path) -> None:
        """Interpret a script's statements in this shell, as `source` does."""
        self._folders.append(path.absolute().parent)
        self.words.variables.setdefault("0", {"0": str(path.absolute())})
        self.words.variables["BASH_SOURCE"] = {"0": str(path.absolute())}
        self._follow_text(read_text(path, SCRIPT_BYTES), path.name)
        self._folders.pop()

    def _follow_text(self, text: str, origin: str) -> None:
        self._spend(len(text))
        for directive in re.findall(r"^[ \t]*#SBATCH (.*)", text, re.MULTILINE):
            self.words.variables |= slurm_options.variables(directive.partition("#")[0].split())
        tree = Parser(Language(tree_sitter_bash.language())).parse(f"{text}\n".encode())
        with self._nested():
            for statement in tree.root_node.named_children:
                if self._depth == 1:
                    self.line = statement.start_point.row + 1
                if tree.root_node.is_error:
                    self.notes.append(_syntax_fault(tree.root_node, origin))
                elif statement.has_error:
                    self.notes.append(_syntax_fault(statement, origin))
                self._follow(statement)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > limits.NESTING:
            raise ScenarioError(f"functions or files nest deeper than the limit of {limits.NESTING}")
        with suppress(_Return):
            yield
        self._depth -= 1

    def _spend(self, characters: int) -> None:
        self._work += characters
        if self._work > _WORK:
            raise ScenarioError(f"expands past the limit of {_WORK:,} characters; import a log of the run")

    def _follow(self, node: Node) -> Truth:
        """Whether the statement succeeds."""
        self._spend(_STATEMENT_WORK)
        match node.type:
            case "compound_statement" if node.children[0].type == "((":
                value = self.words.arithmetic(node)
                return None if unknowns.marks(value) else value != "0"
            case kind if kind in _SEQUENCES:
                return self._follow_all(node.named_children)
            case "test_command":
                return holds(node, self.words)
            case "negated_command":
                return negate(self._follow_all(node.named_children))
            case "list":
                return self._and_or(node)
            case "command" | "redirected_statement":
                return self._command(node)
            case "variable_assignment":
                self._assign(node)
                return True
            case "declaration_command" | "unset_command":
                self._declare(node)
                return True
            case "function_definition":
                self._functions[source(node.named_children[0])] = node.named_children[-1]
            case "if_statement":
                self._if(node)
            case "case_statement":
                self._case(node)
            case "for_statement":
                for value in self.words.fields(node.children_by_field_name("value")):
                    self.words.variables[source(node.named_children[0])] = {"0": value}
                    self._follow(node.named_children[-1])
            case "while_statement" | "c_style_for_statement":
                self._note_skipped("the loop is not followed", node)
        return None

    def _follow_all(self, nodes: Sequence[Node]) -> Truth:
        """A sequence succeeds if its last statement does."""
        truth = None
        for node in nodes:
            if node.type != "comment":
                truth = self._follow(node)
        return truth

    def _note_skipped(self, what: str, node: Node) -> None:
        if re.search(r"^[ \t]*(?:export )?\w+\+?=", source(node), re.MULTILINE):
            self.notes.append(f"'{source(node).splitlines()[0][:70]}': {what}; check what it sets.")

    def _and_or(self, node: Node) -> Truth:
        left, is_and = self._follow(node.children[0]), node.children[1].type == "&&"
        if left is None:  # an ordinary command is taken to succeed
            if node.children[0].type == "test_command":
                self._note_skipped("cannot be decided here and is taken as true", node)
            if is_and and self._follow(node.children[-1]) is False:
                return False
            return None
        return self._follow(node.children[-1]) if left == is_and else left

    def _if(self, node: Node) -> None:
        for clause in (node, *(child for child in node.children if child.type == "elif_clause")):
            then = [child.type for child in clause.children].index("then")
            truth = self._follow_all([child for child in clause.children[:then] if child.is_named])
            if truth:
                self._follow_all([child for child in clause.children[then:] if "_clause" not in child.type])
                return
            if truth is None:
                self._note_skipped("cannot be decided here and is taken as false", clause)
        self._follow_all([child for child in node.children if child.type == "else_clause"])

    def _case(self, node: Node) -> None:
        value = unknowns.without_unset(self.words.text(node.named_children[0]))
        if unknowns.marks(value):
            self._note_skipped("cannot be decided here", node)
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = map(self.words.text, item.children_by_field_name("value"))
            if any(fnmatchcase(value, pattern) for pattern in patterns):
                self._follow(item)
                return

    def _assign(self, node: Node) -> None:
        target, sign, *value = node.children
        name, _, index = self.words.text(target).removesuffix("]").partition("[")
        array = dict(self.words.variables.get(name, {}))
        self._spend(len(array))
        if value and value[0].type == "array":
            array = self._extend(array if sign.type == "+=" else {}, value[0])
        else:
            before = array.get(index or "0", "") if sign.type == "+=" else ""
            array[index or "0"] = before + self.words.text(*value)
        self.words.variables[name] = array

    def _extend(self, array: dict[str, str], literal: Node) -> dict[str, str]:
        for word in adjacent(literal.children[1:-1]):
            if source(word[0]).startswith("[") and "]=" in (entry := self.words.text(*word)):
                key, _, array_value = entry[1:].partition("]=")
                array[key] = array_value
            else:
                array |= {
                    str(index): field for index, field in enumerate(self.words.fields(word), len(array))
                }
        return array

    def _declare(self, node: Node) -> None:
        variables, options = self.words.variables, [source(child) for child in node.children]
        for child in node.named_children:
            if node.type == "unset_command":
                variables.pop(source(child), None)
            elif child.type == "variable_assignment":
                self._assign(child)
                if "-n" in options:  # a second name for another variable
                    name = source(child.children[0])
                    variables[name] = variables.get(self.words.value(name), {})

    def _command(self, node: Node) -> Truth:
        redirects = node.children[1:] if node.type == "redirected_statement" else []
        command = node.children[0] if redirects else node
        if command.type != "command":
            return self._follow(command)
        words = self._command_words(command)
        for redirect in redirects:  # the parser takes the words after `> file` for more files
            words += self.words.fields(redirect.children_by_field_name("destination")[1:])
        prefix = [child for child in command.children if child.type == "variable_assignment"]
        name = words[0] if words else ""
        if not prefix and (name in _BUILTINS or name in self._functions):
            return self._builtin(words)
        with self._own_variables():
            self._follow_all(prefix)
            if name in self._functions:
                return self._builtin(words)
            self._program(words, redirects)
        return None

    def _command_words(self, command: Node) -> list[str]:
        others = ("variable_assignment", "file_redirect", "herestring_redirect")
        return self.words.fields([child for child in command.children if child.type not in others])

    @contextmanager
    def _own_variables(self) -> Iterator[None]:
        outer = self.words.variables
        self._spend(len(outer) // 16)
        self.words.variables = dict(outer)
        yield
        self.words.variables = outer

    def _builtin(self, words: list[str]) -> Truth:
        variables = self.words.variables
        match words:
            case ["source" | ".", name, *_]:
                if path := self._find(name):
                    self.follow_file(path)
                else:
                    self.notes.append(f"The script sources {unknowns.shown(name)}, which is not here.")
            case ["eval", *rest]:
                self._follow_text(" ".join(rest), "eval")
            case ["return", *_]:
                raise _Return
            case ["shift", *count]:
                dropped = int(count[0]) if count and count[0].isdecimal() else 1
                variables["@"] = as_array(list(variables.get("@", {}).values())[dropped:])
            case [name, *arguments] if name in self._functions:
                outer, variables["@"] = variables.get("@", {}), as_array(arguments)
                with self._nested():
                    self._follow(self._functions[name])
                variables["@"] = outer
        return {"true": True, "false": False}.get(words[0])

    def _program(self, words: list[str], redirects: list[Node]) -> None:
        """A shell or sbatch, perhaps behind srun or docker, is followed into its script."""
        if not words or words[0] in ("echo", "printf", "cat"):
            return
        if words[0] in ("srun", "sbatch"):
            self.words.variables |= slurm_options.variables(words)
        shells = [at for at, word in enumerate(words) if word.rpartition("/")[2] in _SHELLS]
        rest = words[shells[0] + 1 :] if shells else words[:1]
        bodies = [part for redirect in redirects for part in redirect.children if part.type == "heredoc_body"]
        scripts = [at for at, word in enumerate(rest) if word.endswith((".sh", ".slurm", ".sbatch"))]
        commands = [at for at, word in enumerate(rest[:-1]) if re.fullmatch("-[a-z]*c", word)]
        if shells and bodies:
            self._follow_text(self.words.here_document(bodies[0]), "here-document")
        elif shells and commands and not scripts:
            self._follow_text(" ".join(rest[commands[0] + 1 :]), "bash -c")
        elif scripts and (path := self._find(rest[scripts[0]])):
            arguments = rest[scripts[0] + 1 :] if shells else words[1:]
            self.words.variables |= {"@": as_array(arguments), "0": {"0": str(path)}}
            self.follow_file(path)
        else:
            self._visit(words, self)

    def _find(self, name: str) -> Path | None:
        """Scripts are started from their own folder or from one above, such as the repository's root."""
        here = self._folders[-1]
        candidates = [folder / name for folder in (here, *here.parents)]
        return next((path for path in candidates if os.path.isfile(path)), None)  # noqa: PTH113

    def _output_of(self, substitution: Node) -> str:
        match substitution.named_children:
            case [command] if command.type == "command":
                return utilities.output(self._command_words(command), self.words.value)
            case [pipe] if pipe.type == "pipeline" and source(pipe).endswith(r"| tr '\n' ' '"):
                return utilities.output(self._command_words(pipe.children[0]), self.words.value)
            case [both] if found := _change_of_folder(both):
                return self._command_words(found)[-1]
        first = re.search(r"\w+", source(substitution))
        return unknowns.output_of(first[0] if first else "")


def _change_of_folder(node: Node) -> Node | None:
    """The cd of `cd FOLDER && pwd`."""
    if node.type != "list" or not source(node).startswith("cd ") or source(node.children[-1]) != "pwd":
        return None
    first = node.children[0]
    return first.children[0] if first.type == "redirected_statement" else first


def _syntax_fault(statement: Node, origin: str) -> str:
    """A note on a statement that does not parse, or an error if it holds flags.

    The parser also rejects some valid bash, which matters only where flags are.
    """
    node = parent = statement
    for _ in range(limits.NESTING):
        if node.is_error or not (faulty := [child for child in node.children if child.has_error]):
            break
        node, parent = faulty[0], node
    around = node if node.is_error else parent
    fault = f"{origin}, line {node.start_point.row + 1}: cannot be read as bash"
    if re.search(r"--[a-z]", source(around)):
        raise ScenarioError(f"{fault}; check its quotes and brackets, or import a log")
    return f"{fault}; check what it sets."
