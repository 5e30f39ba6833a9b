"""The expression language: a small, side-effect-free subset of Python's syntax.

An expression is checked against a whitelist of syntax, then compiled to a Python function. Text can only be
compared, and powers, shifts and named results are bounded, so that evaluation is always quick.
"""

import ast
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from muster.errors import SPLIT_ADVICE, Invalid, unknown

MAX_LENGTH = 4000
MAX_DEPTH = 60
MAX_BITS = 256
MAX_DEFINITIONS = 1000

Values = Mapping[str, Any]
Evaluator = Callable[[Values], tuple[Any, ...]]
Definitions = tuple[tuple[str, str], ...]
#: What a name becomes in Python, and whether it holds text.
_Kind = tuple[str, bool]

#: What evaluating a well-formed expression can still raise.
EVALUATION_ERRORS = (ArithmeticError, TypeError, ValueError)

_SYNTAX = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Name, ast.Constant),
    *(ast.Tuple, ast.List, ast.Load, ast.unaryop, ast.boolop),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow),
    *(ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn),
)
_TOO_DEEP = f"an expression is past the limit of {MAX_DEPTH} levels of nesting"
_BOOLEANS = {"true": True, "false": False}


def _bounded(value: Any) -> Any:
    if type(value) is int and value.bit_length() > MAX_BITS:
        raise OverflowError(f"a value is past the limit of {MAX_BITS} bits")
    return value


def _power(base: Any, exponent: Any) -> Any:
    if abs(exponent) > MAX_BITS:
        raise OverflowError(f"an exponent is past the limit of {MAX_BITS}")
    return _bounded(base**exponent)


def _shift(value: Any, places: Any) -> Any:
    return _bounded(value << min(places, MAX_BITS + 1))


#: Each function, with the least and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int, int]] = {
    "cdiv": (lambda a, b: -(-a // b), 2, 2),
    "round_up": (lambda a, b: -(-a // b) * b, 2, 2),
    "min": (min, 2, 16),
    "max": (max, 2, 16),
    "abs": (abs, 1, 1),
    "int": (int, 1, 1),
    "ceil": (math.ceil, 1, 1),
    "floor": (math.floor, 1, 1),
    "clamp": (lambda x, low, high: min(max(x, low), high), 3, 3),
    "round": (round, 1, 1),
    "sqrt": (math.sqrt, 1, 1),
    "rsqrt": (lambda x: 1 / math.sqrt(x), 1, 1),
    "real": (lambda z: z.real, 1, 1),
    "imag": (lambda z: z.imag, 1, 1),
}
_GLOBALS = {"__builtins__": {}, "bounded": _bounded, "power": _power, "shift": _shift} | {
    f"call_{name}": function for name, (function, _, _) in FUNCTIONS.items()
}


@lru_cache(maxsize=65536)
def parse(text: str) -> ast.expr:
    """The syntax tree of an expression. Trees are shared, so they must not be changed."""
    if len(text) > MAX_LENGTH:
        raise Invalid(f"an expression is past the limit of {MAX_LENGTH:,} characters")
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        if isinstance(error, RecursionError | MemoryError) or "too many nested" in str(error):
            raise Invalid(_TOO_DEEP) from None
        raise Invalid(_syntax_advice(text)) from None
    pending: list[tuple[ast.AST, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise Invalid(_TOO_DEEP)
        if not isinstance(node, _SYNTAX) or not _is_plain(node):
            raise Invalid(f"{text!r}: an expression holds only numbers, names, operators and plain calls")
        pending.extend((child, depth + 1) for child in ast.iter_child_nodes(node))
    return tree


def _is_plain(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name)
    if isinstance(node, ast.Constant):
        if isinstance(node.value, int):
            if node.value.bit_length() > MAX_BITS:
                raise Invalid(f"a number is past the limit of {MAX_BITS} bits")
            return True
        return isinstance(node.value, str) or (isinstance(node.value, float) and math.isfinite(node.value))
    return True


def _syntax_advice(text: str) -> str:
    if text.count("(") > text.count(")"):
        return f"{text!r} has an unclosed bracket. {SPLIT_ADVICE}"
    if "&&" in text or "||" in text or "?" in text:
        return f"{text!r} is not an expression; write `and`, `or`, `not` and `x if c else y`, as in Python"
    return f"{text!r} is not an expression"


@lru_cache(maxsize=65536)
def names(text: str) -> frozenset[str]:
    """The variables that an expression reads directly."""
    nodes = list(ast.walk(parse(text)))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and id(node) not in called)


@lru_cache(maxsize=65536)
def split(text: str) -> tuple[str, ...]:
    """The parts of a comma-separated expression."""
    tree = parse(text)
    if not (parts := tree.elts if isinstance(tree, ast.Tuple | ast.List) else [tree]):
        raise Invalid(f"{text!r} holds no expression")
    return tuple(map(ast.unparse, parts))


def conjuncts(text: str) -> tuple[str, ...]:
    """The conditions that `text` joins with `and`."""
    tree = parse(text)
    if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And):
        return tuple(map(ast.unparse, tree.values))
    return (text,)


def closure(start: Iterable[str], reads: Callable[[str], Iterable[str]]) -> list[str]:
    """Some names and all that they read, directly or not.

    Each name comes after those that it reads, unless it is in a cycle with them.
    """
    order: list[str] = []
    seen: set[str] = set()
    stack = [("", iter(start))]
    while stack:
        for name in stack[-1][1]:
            if name not in seen:
                seen.add(name)
                stack.append((name, iter(reads(name))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]  # The last is the bottom of the stack, which is no name.


def used(definitions: Mapping[str, str], texts: tuple[str, ...]) -> Definitions:
    """The definitions that expressions need, each after those that it needs."""

    def defined(*texts: str) -> list[str]:
        return [name for name in _sorted_names(texts) if name in definitions]

    needed = closure(defined(*texts), lambda name: defined(definitions[name]))
    return tuple([(name, definitions[name]) for name in needed])


@lru_cache(maxsize=65536)
def _sorted_names(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(frozenset[str]().union(*map(names, texts))))


class Scope:
    """Named expressions, over free variables whose values are given later.

    A definition shadows the free variable of its name, except inside that definition itself.
    """

    def __init__(self, definitions: Definitions = (), text_variables: Collection[str] = ()) -> None:
        if len(definitions) > MAX_DEFINITIONS:
            raise Invalid(f"`let` and `matrix` are past the limit of {MAX_DEFINITIONS:,} names")
        self.definitions = dict(definitions)
        self._text_variables = text_variables

    def mentions(self, *texts: str) -> frozenset[str]:
        """The free variables that expressions read, directly or through definitions."""
        return self._free(texts, self.used(*texts))

    def used(self, *texts: str) -> Definitions:
        """As the function `used`, but this refuses definitions that are circular or nested too deeply."""
        needed = used(self.definitions, texts)
        depths: dict[str, int] = {}
        for name, text in needed:
            below = [other for other in names(text) if other in self.definitions and other != name]
            if unfinished := sorted(other for other in below if other not in depths):
                raise Invalid(f"`let` is circular: {' -> '.join(self._cycle(unfinished[0], name))}")
            depths[name] = 1 + max((depths[other] for other in below), default=0)
            if depths[name] > MAX_DEPTH:
                raise Invalid(f"`let` is past the limit of {MAX_DEPTH} levels of nesting")
        return needed

    def check(self, text: str, variables: Collection[str]) -> None:
        """Refuse an expression that is malformed, or that reads anything but `variables`."""
        if text.isdecimal() and len(text) < 20 and text == str(int(text)):
            return
        for name in sorted(self.mentions(text).difference(variables)):
            if name == "batch" and "groups" in variables:
                raise Invalid(f"in {text!r}: a grouped instance has no batch; write `groups`")
            if name.startswith("group_") and "batch" in variables:
                raise Invalid(f"in {text!r}: unknown name {name!r}; the instance has no `groups`")
            raise Invalid(f"in {text!r}: " + unknown("name", name, [*variables, *self.definitions]))
        self._source((text,))

    def compile(self, *texts: str) -> Evaluator:
        """A function from the free variables' values to the expressions' values."""
        return _function(self._source(texts))

    def evaluate(self, text: str, values: Values) -> Any:
        """One expression's value, for a reader that wants errors as `Invalid`."""
        self.check(text, values)
        try:
            return _bounded(self.compile(text)(values)[0])
        except EVALUATION_ERRORS as error:
            raise Invalid(f"cannot evaluate {text!r}: {error}") from None

    def _cycle(self, first: str, last: str) -> list[str]:
        """The names along a cycle in which `last` reads `first`."""
        cycle = [first, last]
        for name, text in used(self.definitions | {last: "0"}, (first,)):
            if cycle[-1] != first and cycle[-1] in names(text):
                cycle.append(name)
        return cycle[::-1]

    def _free(self, texts: tuple[str, ...], needed: Definitions) -> frozenset[str]:
        free = {name for name in _sorted_names(texts) if name not in self.definitions}
        for name, text in needed:
            free.update(other for other in names(text) if other == name or other not in self.definitions)
        return frozenset(free.difference(_BOOLEANS))

    def _source(self, texts: tuple[str, ...]) -> str:
        needed = self.used(*texts)
        free = self._free(texts, needed)
        lines = [f"free_{name} = values[{name!r}]" for name in sorted(free)]
        lines += [f"let_{name} = bounded({self._python(text, name)})" for name, text in needed]
        # Arguments are evaluated for every case, and only a long product can grow far.
        results = "".join(
            f"{'bounded' * (text.count('*') > 3)}({self._python(text, '')}), " for text in texts
        )
        return "def evaluate(values):\n " + "\n ".join([*lines, f"return ({results})"])

    def _python(self, text: str, inside: str) -> str:
        return _rendered(text, tuple((name, self._kind(name, inside)) for name in names(text)))

    def _kind(self, name: str, inside: str) -> _Kind:
        if name in self.definitions and name != inside:
            return f"let_{name}", _is_text(self.definitions[name])
        return repr(_BOOLEANS[name]) if name in _BOOLEANS else f"free_{name}", name in self._text_variables


@lru_cache(maxsize=65536)
def _rendered(text: str, kinds: tuple[tuple[str, _Kind], ...]) -> str:
    return _render(parse(text), text, dict(kinds), _is_text(text))


def _render(node: ast.expr, text: str, kinds: Mapping[str, _Kind], text_allowed: bool = False) -> str:
    """Python source for a checked tree. Every name gets a prefix, so none can reach Python's own."""

    def number(child: ast.expr) -> str:
        return _render(child, text, kinds)

    def comparable(child: ast.expr) -> str:
        if isinstance(child, ast.Tuple | ast.List):
            return "(" + "".join(f"{comparable(item)}, " for item in child.elts) + ")"
        return _render(child, text, kinds, text_allowed=True)

    match node:
        case ast.Constant(value) if text_allowed or not isinstance(value, str):
            return repr(value)
        case ast.Name(name) if text_allowed or not kinds[name][1]:
            return kinds[name][0]
        case ast.BinOp(left, ast.Pow() | ast.LShift() as op, right):
            return f"{'power' if isinstance(op, ast.Pow) else 'shift'}({number(left)}, {number(right)})"
        case ast.BinOp(left, op, right):
            return f"({number(left)} {_SYMBOLS[type(op)]} {number(right)})"
        case ast.UnaryOp(op, operand):
            return f"({_SYMBOLS[type(op)]} {number(operand)})"
        case ast.BoolOp(op, operands):
            return "(" + f" {_SYMBOLS[type(op)]} ".join(map(number, operands)) + ")"
        case ast.Compare(left, ops, operands):
            pairs = zip(ops, operands, strict=True)
            rest = "".join(f" {_SYMBOLS[type(op)]} {comparable(right)}" for op, right in pairs)
            return f"({comparable(left)}{rest})"
        case ast.IfExp(test, body, orelse):
            return f"({number(body)} if {number(test)} else {number(orelse)})"
        case ast.Call(ast.Name(name), arguments):
            if name not in FUNCTIONS:
                raise Invalid(f"in {text!r}: " + unknown("function", name, FUNCTIONS))
            if not FUNCTIONS[name][1] <= len(arguments) <= FUNCTIONS[name][2]:
                raise Invalid(f"in {text!r}: {name} does not take {len(arguments)} argument(s)")
            return f"call_{name}({', '.join(map(number, arguments))})"
    raise Invalid(f"in {text!r}: {ast.unparse(node)} is not a number, so it can only be compared")


_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.And: "and",
    ast.Or: "or",
    ast.UAdd: "+",
    ast.USub: "-",
    ast.Invert: "~",
    ast.Not: "not",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


def _is_text(text: str) -> bool:
    tree = parse(text)
    return isinstance(tree, ast.Constant) and isinstance(tree.value, str)


@lru_cache(maxsize=16384)
def _function(source: str) -> Evaluator:
    namespace: dict[str, Any] = dict(_GLOBALS)
    exec(source, namespace)
    evaluator: Evaluator = namespace["evaluate"]
    return evaluator


@lru_cache(maxsize=4096)
def scope_of(definitions: Definitions) -> Scope:
    return Scope(definitions)
