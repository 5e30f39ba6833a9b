"""Outputs beside `out`, and the ways in which values are combined."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from muster.model.dtypes import Operand

#: With `out`.
MAX_OUTPUTS = 8
#: The variable that holds the epilogue's own value.
RESULT = "result"


class Reduction(StrEnum):
    sum = "sum"
    mean = "mean"
    norm2 = "norm2"
    max = "max"
    min = "min"
    amax = "amax"
    argmax = "argmax"
    argmin = "argmin"

    @property
    def adds(self) -> bool:
        return self in (Reduction.sum, Reduction.mean, Reduction.norm2)

    @property
    def is_index(self) -> bool:
        return self in (Reduction.argmax, Reduction.argmin)

    @property
    def seeks_least(self) -> bool:
        return self in (Reduction.min, Reduction.argmin)


class Output(Struct, frozen=True):
    type: Operand
    #: An epilogue, which may also read RESULT.
    value: str = RESULT
    #: How a broadcast's values are combined. On a matrix, it is the index that a `reduce` has found.
    reduction: Reduction | None = None

    def written(self) -> dict[str, Any]:
        reduction = {"reduction": str(self.reduction)} if self.reduction else {}
        return {"type": str(self.type), "value": self.value, **reduction}
