"""What an epilogue's form means for the values that can be judged through it."""

from functools import lru_cache

from muster.model import epilogues
from muster_sweep.cases.visibility import operand_count

_COMPARISONS = {"min", "max", "select"}
#: The instructions whose error is `function_error`.
FUNCTIONS = {"sigmoid", "tanh", "exp", "phi", "sqrt", "rsqrt"}
#: The instructions that give an infinity for an infinity, however they are computed.
CARRYING = {"load", "dup", "neg", "abs", "add", "sub", "mul", "div"}


@lru_cache(maxsize=4096)
def _instructions(epilogue: str) -> frozenset[str]:
    return frozenset(instruction for instruction, _ in epilogues.program(epilogue))


def has_function(epilogue: str) -> bool:
    return bool(_instructions(epilogue) & FUNCTIONS)


def has_ceiling(epilogue: str) -> bool:
    return "min" in _instructions(epilogue)


def flattens(epilogue: str) -> bool:
    """Whether it may give nearly one result for all large sums."""
    is_gated = "acc0" in epilogues.variables(epilogue)  # The product of two large sums may overflow.
    return is_gated or bool(_instructions(epilogue) & {*FUNCTIONS, "min", "select", "div"})


def keeps_nan(epilogue: str) -> bool:
    """Whether every way of computing it turns a sum of NaN into NaN."""
    return not _instructions(epilogue) & {*_COMPARISONS, "round"}


def keeps_infinity(epilogue: str) -> bool:
    """Whether every way of computing it turns an infinite sum into an infinity or NaN."""
    return not _instructions(epilogue) & {*_COMPARISONS, *FUNCTIONS, "div", "round"}


def carries_infinity(epilogue: str, names: frozenset[str]) -> bool:
    """Whether some variables count in it, and pass only through instructions that keep them infinite."""
    stack: list[bool] = []
    for instruction, operand in epilogues.program(epilogue):
        if instruction in ("const", "load", "dup"):
            stack.append(stack[-1] if instruction == "dup" else operand in names)
            continue
        count = operand_count(instruction)
        if (any(stack[-count:]) and instruction not in CARRYING) or (instruction == "div" and stack[-1]):
            return False
        stack[-count:] = [any(stack[-count:])]
    return stack[-1]


@lru_cache(maxsize=4096)
def scales(epilogue: str) -> frozenset[str]:
    """The ds that multiply or divide another tensor, which a kernel may do before or after the sum."""
    stack: list[frozenset[str]] = []
    found: frozenset[str] = frozenset()
    for instruction, operand in epilogues.program(epilogue):
        if instruction in ("const", "load"):
            is_tensor = isinstance(operand, str) and operand not in ("alpha", "beta")
            stack.append(frozenset([str(operand)] if is_tensor else []))
        elif instruction == "dup":
            stack.append(stack[-1])
        elif instruction in (*FUNCTIONS, "round"):
            stack[-1] = frozenset()  # No kernel moves a function's value across the sum.
        elif instruction == "select":
            stack[-4:] = [stack[-2] | stack[-1]]
        elif instruction not in ("neg", "abs"):
            right, left = stack.pop(), stack.pop()
            if instruction in ("mul", "div") and left and right:
                found = found.union(*(side for side in (left, right) if not side & {"acc", "acc0", "acc1"}))
            stack.append(left | right)
    return found
