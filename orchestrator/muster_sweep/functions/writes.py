"""The attributes and items of a caller's objects that its function may write."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from muster_sweep.functions.places import VALUE
from muster_sweep.functions.referents import Body, Referents

_FILLING_METHODS = ("add", "append", "appendleft", "extend", "insert", "setdefault", "update")


class Write(NamedTuple):
    holder: Any
    #: None for items whose keys the source does not show.
    name: str | None
    is_item: bool
    #: Whether it stores `True`, as code does to mark work as done.
    is_mark: bool = False


class Writes:
    def __init__(self, referents: Referents) -> None:
        self._referents = referents
        #: By the holder's id, and then by the name.
        self.to: dict[int, dict[str | None, list[Write]]] = defaultdict(lambda: defaultdict(list))
        #: By the holder's id and the name: each statement that writes it, and all those of its branch.
        self._branches: dict[tuple[int, str | None], list[tuple[list[Write], list[list[Write]]]]] = {}
        #: The names that the functions compare with None.
        self.optional: set[str] = set()
        for body in referents.bodies.values():
            for definition in body.definitions:
                self._read_branch(body, [definition])

    def of(self, holder: object, name: object) -> list[Write]:
        return self.to.get(id(holder), {}).get(name, []) if name is None or type(name) is str else []

    def beside(self, holder: object, name: str | None) -> Iterator[Write]:
        """The other writes that are made on the same condition."""
        for statement, branch in self._branches.get((id(holder), name), ()):
            yield from (write for other in branch if other is not statement for write in other)

    def _read_branch(self, body: Body, nodes: list[Any]) -> list[Write]:
        """Returns what it writes, and the branches in it. A count goes with nothing, nor does a default."""
        own: list[list[Write]] = []
        inner: list[Write] = []
        waiting: list[tuple[ast.AST, ast.AST | None]] = [(node, None) for node in nodes]
        for node, parent in waiting:
            if isinstance(node, ast.If):
                inner += self._read_branch(body, node.body) + self._read_branch(body, node.orelse)
                waiting.append((node.test, node))
                continue
            waiting += ((child, node) for child in ast.iter_child_nodes(node))
            writes = list(self._writes(body, node, parent))
            for write in writes:
                self.to[id(write.holder)][write.name].append(write)
            if writes and not isinstance(parent, ast.AugAssign):
                own += [] if _is_default(node) else [writes]
                inner += writes if _is_default(node) else []
            match node:
                case ast.Compare(ast.Name(name) | ast.Attribute(_, name), _, [ast.Constant(None)]):
                    self.optional.add(name)
        branch = [inner, *own]
        for writes in own:
            for write in writes:
                self._branches.setdefault((id(write.holder), write.name), []).append((writes, branch))
        return [write for writes in branch for write in writes]

    def _writes(self, body: Body, node: ast.AST, parent: ast.AST | None) -> Iterator[Write]:
        name: str | None
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) if name in body.globals:
                yield Write(sys.modules.get(body.function.__globals__.get("__name__", "")), name, False)
                return
            case ast.Attribute(owner, name, ast.Store() | ast.Del()):
                is_item, value = False, None
            case ast.Call(ast.Name("setattr") | ast.Attribute(_, "__setattr__"), [owner, key, _]):
                if not (name := _name(key)):
                    return
                is_item, value = False, None
            case ast.Call(ast.Attribute(owner, "set"), [_]):
                name, is_item, value = VALUE, False, None
            case ast.Subscript(owner, key, ast.Store() | ast.Del()):
                name, is_item, value = _name(key), True, getattr(parent, "value", None)
            case ast.Call(ast.Attribute(owner, "setdefault"), [key, value]):
                name, is_item = _name(key), True
            case ast.Call(ast.Attribute(owner, "update"), [], keywords) if all(own.arg for own in keywords):
                for holder in self._referents.of(body, owner):
                    yield from (Write(holder, own.arg, True, _is_true(own.value)) for own in keywords)
                return
            case ast.Call(ast.Attribute(owner, method)) if method in _FILLING_METHODS:
                name, is_item, value = None, True, None
            case _:
                return
        yield from (Write(own, name, is_item, _is_true(value)) for own in self._referents.of(body, owner))


def _name(key: ast.expr) -> str | None:
    return key.value if isinstance(key, ast.Constant) and type(key.value) is str else None


def _is_true(value: ast.AST | None) -> bool:
    return isinstance(value, ast.Constant) and value.value is True


def _is_default(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "setdefault"
