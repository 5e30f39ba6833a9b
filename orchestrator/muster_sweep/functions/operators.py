"""Finding the Python behind `torch.ops.namespace.name`. PyTorch keeps it where only native code can look."""

import ast
import dis
import linecache
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import ModuleType

from muster_sweep.functions.places import namespace


class Operators:
    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own
        self._named: set[str] = set()
        self._found: set[str] = set()

    def note_value(self, value: object) -> None:
        if type(value).__module__ == "torch._ops":
            own = namespace(value)
            self._note(*str(own.get("_qualified_op_name") or own.get("_name")).partition("::")[::2])

    def note_code(self, instructions: list[dis.Instruction]) -> None:
        names = [str(own.argval) for own in instructions if own.opcode in dis.hasname]
        for first, space, name in zip(names, names[1:], names[2:], strict=False):
            if first == "ops":
                self._note(space, name)

    def _note(self, space: str, name: str) -> None:
        if name and space != "aten" and "torch" in sys.modules:
            self._named.add(name.partition(".")[0])

    def registrations(self) -> Iterator[tuple[ModuleType, set[str]]]:
        """For those noted since the last call: each module that registers one, and the names that it uses."""
        wanted, self._found = self._named - self._found, set(self._named)
        for name, module in list(sys.modules.items()) if wanted else ():
            if self._is_own(name) and isinstance(file := namespace(module).get("__file__"), str):
                source = "".join(linecache.getlines(file)) if file.endswith(".py") else ""
                if any(f"{own}{quote}" in source for own in wanted for quote in "\"'"):
                    with suppress(SyntaxError):
                        yield module, set(_names_beside(ast.parse(source), wanted))


def _names_beside(tree: ast.AST, operators: set[str]) -> Iterator[str]:
    """The other arguments of a call that is given an operator's name, and the function that it decorates."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            if any(_is_given(own, operators) for own in node.decorator_list):
                yield node.name
        elif _is_given(node, operators):
            yield from (own.id for own in ast.walk(node) if isinstance(own, ast.Name))


def _is_given(call: ast.AST, operators: set[str]) -> bool:
    arguments = (*call.args, *(own.value for own in call.keywords)) if isinstance(call, ast.Call) else ()
    texts = (own.value for own in arguments if isinstance(own, ast.Constant) and isinstance(own.value, str))
    return any(text.rpartition("::")[2] in operators for text in texts)
