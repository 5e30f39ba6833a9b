"""Epilogues: the named ones, and every epilogue as a program for a stack machine."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from muster.errors import Invalid, unknown
from muster.model import expressions
from muster.model.expressions import Definitions
from muster.model.outputs import RESULT

MAX_POWER = 8


def _fastgelu(x: str) -> str:
    return f"({x}) * sigmoid(2 * ({x}) * (0.035677 * ({x}) ** 2 + 0.797885))"


NAMED = {
    "identity": "acc",
    "add": "acc + d0",
    "add_relu": "relu(acc + d0)",
    "add_silu": "silu(acc + d0)",
    "fastgelu": _fastgelu("acc"),
    "add_fastgelu": _fastgelu("acc + d0"),
    "add_add_fastgelu": _fastgelu("acc + d0 + d1"),
    "multiply_multiply": "acc * d0 * d1",
    "add_multiply": "(acc + d0) * d1",
    "multiply_add": "acc * d0 + d1",
    "bilinear": "alpha * acc + beta * d0",
    "linear_combination": "alpha * acc + beta * d0",
}

#: The epilogue that follows the BLAS rule: at beta = 0, it does not read d0.
BLAS = "linear_combination"

#: An instruction, and its operand: the number of `const`, or the variable of `load`.
Instruction = tuple[str, float | str | None]
Program = tuple[Instruction, ...]

#: The variables other than ds that may be a whole epilogue.
_BARE = ("acc", "acc0", "acc1", RESULT, "alpha", "beta")
_DUP: Instruction = ("dup", None)
_MUL: Instruction = ("mul", None)
_SIGMOID: Instruction = ("sigmoid", None)
_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_UNARY: dict[str, Program] = {
    "relu": (("const", 0.0), ("max", None)),
    "silu": (_DUP, _SIGMOID, _MUL),
    "gelu": (_DUP, ("phi", None), _MUL),
    # 0.5 (1 + tanh y) is sigmoid(2y), and 1.5957… is 2 sqrt(2/pi).
    "gelu_tanh": (
        *(_DUP, _DUP, _DUP, _MUL, ("const", 0.044715), _MUL, ("const", 1.0), ("add", None), _MUL),
        *(("const", 1.5957691216057308), _MUL, _SIGMOID, _MUL),
    ),
    **{name: ((name, None),) for name in ("sigmoid", "tanh", "exp", "abs", "round", "sqrt", "rsqrt")},
}
_FUNCTIONS = (*_UNARY, "min", "max", "clamp")
#: The instructions that mean something for complex values.
COMPLEX_INSTRUCTIONS = frozenset({"const", "load", "dup", "add", "sub", "mul", "neg"})


@lru_cache(maxsize=4096)
def canonical(text: str, definitions: Definitions = ()) -> str:
    """An epilogue's name, or its expression in one spelling, with `let` names replaced by their values."""
    known = dict(definitions)
    if text not in known and (name := text.strip().lower().replace("-", "_")) in NAMED:
        return name
    expanded: dict[str, str] = {}
    for name, definition in expressions.scope_of(definitions).used(text):
        expanded[name] = _substituted(definition, expanded)
    result = _substituted(text, expanded)
    if result.isidentifier() and result not in _BARE and not result[1:].isdigit():
        raise Invalid(unknown("epilogue", result, NAMED))
    program(result)
    return result


def _substituted(text: str, expanded: dict[str, str]) -> str:
    class Substitute(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return expressions.parse(expanded[node.id]) if node.id in expanded else node

        def visit_Call(self, node: ast.Call) -> ast.expr:
            node.args = [self.visit(argument) for argument in node.args]
            return node

    private_copy = ast.parse(ast.unparse(expressions.parse(text)), mode="eval")
    nodes = (node for node in ast.walk(private_copy) if isinstance(node, ast.Name))
    if sum(len(expanded.get(node.id, "")) for node in nodes) > expressions.MAX_LENGTH:
        raise Invalid(f"with `let` filled in, it is past the limit of {expressions.MAX_LENGTH:,} characters")
    return ast.unparse(Substitute().visit(private_copy))


def variables(epilogue: str) -> frozenset[str]:
    return expressions.names(NAMED.get(epilogue, epilogue))


@lru_cache(maxsize=4096)
def program(epilogue: str) -> Program:
    """The epilogue in postfix order. Two spellings of one formula give one program."""
    return tuple(_instructions(expressions.parse(NAMED.get(epilogue, epilogue))))


def same(first: str, second: str) -> bool:
    """Whether two canonical epilogues state one contract. The BLAS rule sets linear_combination apart."""
    if BLAS in (first, second):
        return first == second
    return program(first) == program(second)


def _instructions(node: ast.expr) -> Iterator[Instruction]:
    match node:
        case ast.Constant(int() | float() as value):
            yield "const", float(value)
        case ast.Name(name):
            yield "load", name
        case ast.UnaryOp(ast.USub() | ast.UAdd() as op, operand):
            yield from _instructions(operand)
            if isinstance(op, ast.USub):
                yield "neg", None
        case ast.BinOp(base, ast.Pow(), ast.Constant(int() as power)) if 1 <= power <= MAX_POWER:
            yield from _instructions(base)
            yield from [_DUP] * (power - 1) + [_MUL] * (power - 1)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            yield from _instructions(left)
            yield from _instructions(right)
            yield _OPERATORS[type(op)], None
        case ast.Call(ast.Name(name), [argument]) if name in _UNARY:
            yield from _instructions(argument)
            yield from _UNARY[name]
        case ast.Call(ast.Name("min" | "max" as name), [first, *others]) if others:
            yield from _instructions(first)
            for other in others:
                yield from _instructions(other)
                yield name, None
        case ast.Call(ast.Name("clamp"), [value, low, high]):
            yield from (*_instructions(value), *_instructions(low), ("max", None))
            yield from (*_instructions(high), ("min", None))
        case ast.IfExp(
            ast.Compare(left, [ast.Lt() | ast.Gt() | ast.LtE() | ast.GtE() as op], [right]), yes, no
        ):
            # `select` takes x, y, then the results for x < y and otherwise.
            compared = (left, right) if isinstance(op, ast.Lt | ast.GtE) else (right, left)
            for part in (*compared, *((yes, no) if isinstance(op, ast.Lt | ast.Gt) else (no, yes))):
                yield from _instructions(part)
            yield "select", None
        case ast.Call(ast.Name(name)) if name not in _FUNCTIONS:
            raise Invalid(unknown("epilogue function", name, _FUNCTIONS))
        case _:
            raise Invalid(
                f"an epilogue cannot hold {ast.unparse(node)!r}; it has + - * /, whole powers up to "
                f"{MAX_POWER}, `x if a < b else y`, min, max, clamp(x, low, high), and "
                f"{', '.join(_UNARY)} of one argument"
            )
