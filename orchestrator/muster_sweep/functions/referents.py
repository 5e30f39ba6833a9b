"""Which of a caller's objects an expression in one of its functions may stand for."""

import ast
import inspect
import linecache
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib.util import resolve_name
from itertools import islice
from types import FunctionType, MethodType
from typing import Any, TypeVar

from muster_sweep.functions.places import CONSTRUCTORS, RESULT, WRAPPED, items, namespace, parts, step_of

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
#: Objects by their ids.
_Objects = dict[int, Any]
_T = TypeVar("_T")
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
#: A helper that a whole package calls may be given any of its objects, and following them all takes minutes.
_MOST_REFERENTS = 128
_STEPS = (
    *(ast.Assign, ast.AnnAssign, ast.NamedExpr, ast.withitem, ast.For, ast.comprehension),
    *(ast.Return, ast.Yield, ast.Lambda, ast.Import, ast.ImportFrom, ast.Call),
)


class Body:
    """A function's source, and what its variables may hold. Its inner functions share them."""

    def __init__(self, function: FunctionType, definitions: list[_Definition]) -> None:
        self.function, self.definitions = function, definitions
        nodes = [node for definition in definitions for node in ast.walk(definition)]
        self.steps = [node for node in nodes if isinstance(node, _STEPS)]
        self.globals = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        self.locals = stored - self.globals | {node.arg for node in nodes if isinstance(node, ast.arg)}
        self.parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
        self.variables: defaultdict[str, _Objects] = defaultdict(dict)
        #: Those that use its result.
        self.callers: dict[Body, None] = {}


class Referents:
    """Follows assignments, arguments and results, in any order. It leaves out the objects that calls make."""

    def __init__(self) -> None:
        self.bodies: dict[int, Body] = {}
        self._defined = cache(_definitions)
        self._namespace, self._items = _by_identity(namespace), _by_identity(items)
        self._parts = _by_identity(parts)

    def add(self, functions: Iterable[FunctionType], objects: Iterable[object]) -> None:
        """Those that it knows are followed again, since they may call the others."""
        for own in functions:
            if id(own) not in self.bodies:
                code = own.__code__
                self.bodies[id(own)] = Body(own, self._defined(code.co_filename).get(code.co_qualname, []))
        self._waiting = dict.fromkeys(self.bodies.values())
        self._bodies_of = _by_identity(lambda value: list(self._bodies_in(value)))
        by_class = defaultdict(list)
        for value in objects:
            for kind in type(value).__mro__:
                by_class[kind.__module__, kind.__qualname__].append(value)
            self._call(value, [], {})
            for base in value.__mro__ if isinstance(value, type) else ():
                self._call(vars(base).get("__new__"), [[value]], {})
        for body in self.bodies.values():
            self._begin(body, by_class)
        while self._waiting:
            for body in list(self._waiting):
                del self._waiting[body]
                for node in body.steps:
                    self._follow(body, node)

    def of(self, body: Body, node: ast.AST | None) -> list[Any]:
        found = {id(own): own for own in self._of(body, node) if type(own) not in _SCALARS}
        return list(islice(found.values(), _MOST_REFERENTS))

    def _of(self, body: Body, node: ast.AST | None) -> list[Any]:
        match node:
            case ast.Name(name) if name in body.locals or name in body.variables:
                return list(body.variables[name].values())
            case ast.Name(name) if name in body.function.__globals__:
                return [body.function.__globals__[name]]
            case ast.Attribute(owner, "__class__") | ast.Call(ast.Name("type"), [owner]):
                return list(map(type, self.of(body, owner)))
            case ast.Attribute(owner, name) | ast.Call(ast.Name("getattr"), [owner, ast.Constant(name), *_]):
                return [own for at in self.of(body, owner) for own in self._attribute(body, at, str(name))]
            case ast.Subscript(owner, key) if not isinstance(key, ast.Slice):
                return self._items_of(self.of(body, owner), key)
            case ast.Call(ast.Name("super")) if body.parameters:
                return list(body.variables[body.parameters[0]].values())
            case ast.Call(callee, arguments):
                found = [result for own in self.of(body, callee) for result in self._results(body, own)]
                if isinstance(callee, ast.Attribute) and callee.attr in ("get", "setdefault") and arguments:
                    found += self._items_of(self.of(body, callee.value), arguments[0])
                return found
            case ast.BoolOp(_, values):
                return [own for value in values for own in self.of(body, value)]
            case ast.IfExp(_, first, second):
                return self.of(body, first) + self.of(body, second)
            case ast.NamedExpr(_, value):
                return self.of(body, value)
        return []

    def open_objects(self) -> Iterator[object]:
        """Those whose attributes the functions look up by names that the source does not show."""
        for body in self.bodies.values():
            for node in body.steps:
                match node:
                    case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(), *_]):
                        pass
                    case ast.Call(ast.Name("getattr" | "hasattr" | "vars"), [owner, *_]):
                        yield from self.of(body, owner)
                    case ast.Call(ast.Name("globals")):
                        yield sys.modules.get(body.function.__globals__.get("__name__", ""))

    def _bind(self, body: Body, name: str, values: Iterable[object]) -> None:
        known = body.variables[name]
        for value in values:
            if id(value) not in known and type(value) not in _SCALARS and len(known) < _MOST_REFERENTS:
                known[id(value)] = value
                self._waiting |= body.callers if name == RESULT else {body: None}

    def _begin(self, body: Body, by_class: dict[tuple[str, str], list[object]]) -> None:
        """Python, PyTorch or a decorator may call a method where no source shows the call."""
        function, code = body.function, body.function.__code__
        defaults = zip(body.parameters[::-1], (function.__defaults__ or ())[::-1], strict=False)
        closed = ((name, parts(function).get(f"<{name}>")) for name in code.co_freevars)
        for name, value in (*defaults, *(function.__kwdefaults__ or {}).items(), *closed):
            self._bind(body, name, [value])
        is_decorated = any(getattr(own, "decorator_list", ()) for own in body.definitions)
        is_implicit = is_decorated or code.co_name == "forward" or code.co_name.startswith("__")
        is_method = body.parameters[:1] == ("self",) or (body.parameters and code.co_name == "__call__")
        if is_implicit and is_method and code.co_name not in CONSTRUCTORS:
            owner = function.__module__, code.co_qualname.rpartition(".")[0]
            self._bind(body, body.parameters[0], by_class.get(owner, ()))

    def _follow(self, body: Body, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    self._assign(body, target, value)
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value) if value:
                self._assign(body, target, value)
            case ast.withitem(value, ast.Name() as target):
                self._assign(body, target, value)
            case ast.For(target, value) | ast.comprehension(target, value):
                self._unpack(body, target, value)
            case ast.Return(value) | ast.Yield(value) | ast.Lambda(_, value):
                self._bind(body, RESULT, self.of(body, value))
            case ast.Import(names):
                for own in names:
                    module = own.name if own.asname else own.name.partition(".")[0]
                    self._bind(body, own.asname or module, [sys.modules.get(module)])
            case ast.ImportFrom(module, names, level):
                with suppress(ImportError, KeyError):  # It has not run yet.
                    package = body.function.__globals__.get("__package__")
                    home = sys.modules[resolve_name("." * level + (module or ""), package)]
                    for own in names:
                        self._bind(body, own.asname or own.name, self._attribute(body, home, own.name))
            case ast.Call(callee, arguments, keywords):
                given = [self.of(body, own) for own in arguments]
                named = {own.arg: self.of(body, own.value) for own in keywords if own.arg}
                if not isinstance(callee, ast.Attribute):
                    for value in self.of(body, callee):
                        self._call(value, given, named)
                    return
                for owner in self.of(body, callee.value):
                    for value in self._attribute(body, owner, callee.attr):
                        self._call(value, [*self._receiver(owner, callee.attr, value), *given], named)

    def _assign(self, body: Body, target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case ast.Name(name), _ if name not in body.globals:
                self._bind(body, name, self.of(body, value))
            case ast.Tuple(targets), ast.Tuple(values):
                for pair in zip(targets, values, strict=False):
                    self._assign(body, *pair)
            case ast.Tuple(), _:
                self._unpack(body, target, value)

    def _unpack(self, body: Body, target: ast.expr, source: ast.expr) -> None:
        match source:
            case ast.Call(ast.Attribute(inner, "values" | "items")):
                self._unpack(body, target, inner)
            case ast.Call(ast.Name("enumerate" | "list" | "reversed" | "sorted" | "zip"), sources):
                for inner in sources:
                    self._unpack(body, target, inner)
            case _:
                for name in (own.id for own in ast.walk(target) if isinstance(own, ast.Name)):
                    if name in body.locals:
                        self._bind(body, name, self._items_of(self.of(body, source), None))

    def _call(self, callee: object, given: list[list[Any]], named: dict[str, list[Any]]) -> None:
        given = [[callee.__self__], *given] if type(callee) is MethodType else given
        for body in self._bodies_of(callee):
            for name, values in (*zip(body.parameters, given, strict=False), *named.items()):
                if name in body.locals:
                    self._bind(body, name, values)

    def _bodies_in(self, value: object, depth: int = 8) -> Iterator[Body]:
        if id(value) in self.bodies:
            yield self.bodies[id(value)]
        if depth and (callable(value) or isinstance(value, property | cached_property | classmethod)):
            own = self._parts(value)
            for name in own.keys() & {*WRAPPED, "__func__", "fget"}:
                yield from self._bodies_in(own[name], depth - 1)

    def _results(self, caller: Body, callee: object) -> list[Any]:
        found = [self._parts(callee).get(RESULT)] if callable(callee) else []
        for body in self._bodies_of(callee):
            body.callers[caller] = None
            found += body.variables[RESULT].values()
        return found

    def _attribute(self, body: Body, holder: object, name: str) -> list[Any]:
        """Each definition of a method counts, since `super` may lead to any."""
        if name in (own := self._namespace(holder)):
            return [own[name]]
        classes = (*(holder.__mro__ if isinstance(holder, type) else ()), *type(holder).__mro__)
        found = [vars(kind)[name] for kind in classes if name in vars(kind)]
        if found and isinstance(found[0], property):
            return self._results(body, found[0])
        return found if found and inspect.isfunction(found[0]) else found[:1]

    def _receiver(self, owner: object, name: str, method: object) -> list[list[Any]]:
        """What Python passes before the arguments of `owner.name(…)`."""
        if isinstance(method, classmethod):
            return [[owner if isinstance(owner, type) else type(owner)]]
        is_bound = not isinstance(owner, type) and name not in self._namespace(owner)
        return [[owner]] if is_bound and not isinstance(method, staticmethod | MethodType) else []

    def _items_of(self, containers: list[Any], key: ast.expr | None) -> list[Any]:
        if isinstance(key, ast.Constant):
            return [self._items(own).get(step_of(key.value)) for own in containers]
        return [item for own in containers for item in islice(self._items(own).values(), _MOST_REFERENTS)]


def _by_identity(function: Callable[[Any], _T]) -> Callable[[Any], _T]:
    """`cache`, for values that may have no hash. It keeps each, so that no other takes its id."""
    known: dict[int, tuple[object, _T]] = {}

    def cached(value: object) -> _T:
        if id(value) not in known:
            known[id(value)] = value, function(value)
        return known[id(value)][1]

    return cached


def _definitions(file: str) -> dict[str, list[_Definition]]:
    """By their qualified names, which an edit since the import leaves as they were."""
    found: dict[str, list[_Definition]] = defaultdict(list)
    with suppress(SyntaxError):
        waiting: list[tuple[ast.AST, str]] = [(ast.parse("".join(linecache.getlines(file))), "")]
        for node, prefix in waiting:
            if isinstance(node, _Definition):
                found[name := prefix + getattr(node, "name", "<lambda>")].append(node)
                prefix = f"{name}.<locals>."
            elif isinstance(node, ast.ClassDef):
                prefix += f"{node.name}."
            waiting += ((child, prefix) for child in ast.iter_child_nodes(node))
    return found
