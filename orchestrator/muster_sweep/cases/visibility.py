"""Whether an epilogue lets the product show in the output at all."""

import math
import operator
from collections.abc import Callable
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
    try:
        return any(
            len(
                {
                    _evaluate(
                        epilogue, {"acc": acc, "acc0": acc, "acc1": acc + 1, "alpha": alpha, "beta": beta}, d
                    )
                    for acc in _SUMS
                }
            )
            > 1
            for d in _DS
        )
    except ZeroDivisionError:
        return True  # The checker leaves such elements unjudged.


def _value(name: str, variables: dict[str, complex], d: float) -> complex:
    return variables[name] if name in variables else d + int(name[1:])


def _evaluate(epilogue: str, variables: dict[str, complex], d: float) -> complex:
    stack: list[Any] = []
    for instruction, operand in epilogues.program(epilogue):
        if instruction in ("const", "load"):
            stack.append(_value(operand, variables, d) if isinstance(operand, str) else operand)
        elif instruction == "dup":
            stack.append(stack[-1])
        else:
            count, function = _OPERATIONS[instruction]
            stack[-count:] = [function(*stack[-count:])]
    return complex(stack.pop())
