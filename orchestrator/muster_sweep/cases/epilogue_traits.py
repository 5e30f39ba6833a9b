"""What an epilogue's form means for the values that can be judged through it."""

from functools import lru_cache

from muster.model import epilogues

_COMPARISONS = {"min", "max", "select"}
_FUNCTIONS = {"sigmoid", "tanh", "exp", "phi"}


@lru_cache(maxsize=4096)
def _instructions(epilogue: str) -> frozenset[str]:
    return frozenset(instruction for instruction, _ in epilogues.program(epilogue))


def flattens(epilogue: str) -> bool:
    """Whether it may give nearly one result for all large sums."""
    return bool(_instructions(epilogue) & {*_FUNCTIONS, "min", "select", "div"})


def keeps_nan(epilogue: str) -> bool:
    """Whether every way of computing it turns a sum of NaN into NaN."""
    return not _instructions(epilogue) & _COMPARISONS


def keeps_infinity(epilogue: str) -> bool:
    """Whether every way of computing it turns an infinite sum into an infinity or NaN."""
    return not _instructions(epilogue) & {*_COMPARISONS, *_FUNCTIONS, "div"}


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
        elif instruction in _FUNCTIONS:
            stack[-1] = frozenset()  # No kernel moves a function's value across the sum.
        elif instruction == "select":
            stack[-4:] = [stack[-2] | stack[-1]]
        elif instruction not in ("neg", "abs"):
            right, left = stack.pop(), stack.pop()
            if instruction in ("mul", "div") and left and right:
                found = found.union(*(side for side in (left, right) if "acc" not in side))
            stack.append(left | right)
    return found
