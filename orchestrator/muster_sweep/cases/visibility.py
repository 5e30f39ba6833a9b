"""Whether an epilogue lets the product show in the output at all."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from muster.model import epilogues

_SUMS = (0, 0.5, -0.5, 3, -3, 1000, -1000, 1e6, -1e6)
#: Values for d0. Each later d is one more, so that their differences are not zero.
_DS = (1, -12, 3)
_OPERATIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "add": (2, operator.add),
    "sub": (2, operator.sub),
    "mul": (2, operator.mul),
    "div": (2, operator.truediv),
    "min": (2, min),
    "max": (2, max),
    "neg": (1, operator.neg),
    "abs": (1, abs),
    "exp": (1, lambda x: math.exp(min(x, 700))),
    "sigmoid": (1, lambda x: (1 + math.tanh(x / 2)) / 2),
    "tanh": (1, math.tanh),
    "phi": (1, lambda x: math.erfc(-x / math.sqrt(2)) / 2),
    "round": (1, lambda x: round(x, 0)),
    "sqrt": (1, lambda x: math.sqrt(abs(x))),
    "rsqrt": (1, lambda x: 1 / math.sqrt(abs(x))),
    "select": (4, lambda left, right, then, otherwise: then if left < right else otherwise),
}


def operand_count(instruction: str) -> int:
    """How many values an operation of an epilogue takes off the stack."""
    return _OPERATIONS[instruction][0]


@lru_cache(maxsize=4096)
def shows_product(epilogue: str, alpha: complex, beta: complex) -> bool:
    """False if very different sums all give one result, as they do where alpha is 0."""
    sums = [{"acc": acc, "acc0": acc, "acc1": acc + 1, "alpha": alpha, "beta": beta} for acc in _SUMS]
    try:
        return any(len({trace(epilogue, _ds(epilogue, d) | own)[-1] for own in sums}) > 1 for d in _DS)
    except ZeroDivisionError:
        return True  # The checker leaves such elements unjudged.


def _ds(epilogue: str, first: float) -> dict[str, complex]:
    return {name: first + int(name[1:]) for name in epilogues.variables(epilogue) if name[1:].isdigit()}


def trace(epilogue: str, variables: Mapping[str, complex]) -> list[complex]:
    """The value of each instruction. The last is the result."""
    values = []
    stack: list[Any] = []
    for instruction, operand in epilogues.program(epilogue):
        if instruction in ("const", "load"):
            stack.append(variables[operand] if isinstance(operand, str) else operand)
        elif instruction == "dup":
            stack.append(stack[-1])
        else:
            count, function = _OPERATIONS[instruction]
            stack[-count:] = [function(*stack[-count:])]
        values.append(complex(stack[-1]))
    return values
