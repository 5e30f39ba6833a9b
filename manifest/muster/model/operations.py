"""Operations: what an instance accumulates before its epilogue."""

import re
from functools import cache

from msgspec import Struct

from muster.errors import MusterError


class Operation(Struct, frozen=True):
    """A sum of products, in einsum notation over the sizes m, n and k: `Operation("row_sum", "mn->m")`.

    The inputs are called `a` and `b`, and at most one size is summed over. An operand of one size is a
    column. An operand of three is a stack of matrices, whose first size steps by `stride_a`.
    """

    name: str
    formula: str

    def __post_init__(self) -> None:
        _terms(self.formula)

    @property
    def inputs(self) -> tuple[str, ...]:
        return _terms(self.formula)[0]

    @property
    def output(self) -> str:
        return _terms(self.formula)[1]

    @property
    def summed(self) -> str:
        """The size that is summed over, or an empty string."""
        return _terms(self.formula)[2]

    @property
    def sizes(self) -> tuple[str, ...]:
        return tuple(size for size in "mnk" if size in self.formula)


@cache
def _terms(formula: str) -> tuple[tuple[str, ...], str, str]:
    if found := re.fullmatch(r"([mnk]{1,3}(?:,[mnk]{1,3})?)->([mnk]{1,2})", formula.replace(" ", "")):
        inputs, output = tuple(found[1].split(",")), found[2]
        used = set("".join(inputs))
        summed = used - set(output)
        distinct = all(len(set(term)) == len(term) for term in (*inputs, output))
        if distinct and set(output) <= used and len(summed) <= 1:
            return inputs, output, "".join(summed)
    raise MusterError(
        f"{formula!r} is not an operation's formula: write one or two inputs and an output over m, n and k, "
        "with at most one size summed over, such as 'mk,kn->mn'"
    )


GEMM = Operation("gemm", "mk,kn->mn")
REDUCE = Operation("reduce", "kmn->mn")
EPILOGUE = Operation("epilogue", "mn->mn")
BUILT_IN = {operation.name: operation for operation in (GEMM, REDUCE, EPILOGUE)}
