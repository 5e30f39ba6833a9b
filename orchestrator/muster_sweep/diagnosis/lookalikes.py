"""Wrong epilogues that are close enough to the right one to pass for a coarse form of it."""

import ast
from collections.abc import Iterator

from muster.model import epilogues, expressions

#: Beyond these, a clamp is either too coarse for any `function_error`, or within the default one.
_LIMITS = range(3, 17)
#: Each multiplies its argument by a function of it.
_SELF_GATED = ("silu", "gelu", "gelu_tanh")


def other_gelu(epilogue: str) -> str | None:
    names = ("gelu(", "gelu_tanh(") if "gelu(" in epilogue else ("gelu_tanh(", "gelu(")
    return epilogue.replace(*names) if names[0] in epilogue else None


def clamped_gates(epilogue: str) -> Iterator[str]:
    """The epilogue with a gate clamped from below, at a whole number or at one of its own constants."""
    tree = expressions.parse(epilogues.NAMED.get(epilogue, epilogue))
    constants = [operand for _, operand in epilogues.program(epilogue) if isinstance(operand, float)]
    limits = dict.fromkeys([*(x for x in constants if _LIMITS[0] <= x <= _LIMITS[-1]), *_LIMITS])
    for gate in dict.fromkeys(_gates(tree)):
        for limit in limits:
            yield _replaced(tree, gate, f"max({gate}, -{limit})")


def _gates(tree: ast.expr) -> Iterator[str]:
    """Each x that is multiplied by a function of itself, as in silu(x) and x * sigmoid(1.702 * x)."""
    parts = _parts(tree)
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name), [argument]) if name in _SELF_GATED:
                yield ast.unparse(argument)
            case ast.Call(ast.Name("sigmoid" | "tanh"), [argument]):
                inside = _parts(argument)
                yield from (part for part in inside if parts.count(part) > inside.count(part))


def _parts(tree: ast.expr) -> list[str]:
    """The expressions within one that read a sum."""
    texts = (ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.expr))
    return [text for text in texts if "acc" in text]


def _replaced(tree: ast.expr, old: str, new: str) -> str:
    class Replace(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return expressions.parse(new) if ast.unparse(node) == old else self.generic_visit(node)

    return ast.unparse(Replace().visit(ast.parse(ast.unparse(tree), mode="eval")))
