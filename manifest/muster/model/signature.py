"""A signature: what an instance computes, and on which types."""

from functools import lru_cache

from msgspec import Struct

from muster.model.dtypes import DType, Operand
from muster.model.operations import Operation

SCALARS = ("alpha", "beta")

COUNTS = ("m", "n", "k", "batch", "split_k")
#: Bytes, for a pointer whose alignment a contract does not state.
DEFAULT_ALIGN = 16


class Signature(Struct, frozen=True, cache_hash=True):
    """What an instance computes, and on which types."""

    operation: Operation
    a: Operand
    b: Operand | None
    ds: tuple[Operand, ...]
    out: Operand
    acc: DType
    epilogue: str

    @property
    def operands(self) -> dict[str, Operand]:
        """Every operand by name: a, b, d0, d1, …, out."""
        ds = {f"d{index}": d for index, d in enumerate(self.ds)}
        return {"a": self.a, **({"b": self.b} if self.b else {}), **ds, "out": self.out}

    def axes(self, operand: str) -> str:
        """The sizes along an operand's axes, such as "mk"."""
        if operand in ("a", "b"):
            return self.operation.inputs["ab".index(operand)]
        return self.operation.output

    def __str__(self) -> str:
        operands = " ".join(f"{name}={operand}" for name, operand in self.operands.items())
        return f"{self.operation.name} {operands} acc={self.acc} epilogue={self.epilogue}"


@lru_cache(maxsize=4096)
def variables_of(signature: Signature) -> frozenset[str]:
    """The built-in names that an instance's expressions can read."""
    per_operand = (prefix + name for name in signature.operands for prefix in ("", "ld_", "stride_"))
    return frozenset((*COUNTS, *SCALARS, "sm_count", "workspace", "stream", *per_operand))
