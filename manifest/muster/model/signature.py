"""A signature: what an instance computes, and on which types."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, TypeVar

from msgspec import Struct

from muster.model.computation import Computation
from muster.model.dtypes import DType, Layout, Operand
from muster.model.keys import Form, Key
from muster.model.operations import Operation
from muster.model.tensors import Role, Tensor

T = TypeVar("T")

SCALARS = ("alpha", "beta")

COUNTS = ("m", "n", "k", "batch", "split_k")
#: Bytes, for a pointer whose alignment a contract does not state.
DEFAULT_ALIGN = 16


class Signature(Struct, frozen=True, cache_hash=True):
    """What an instance computes, and on which types: the common case of a computation, as users write it."""

    operation: Annotated[Operation, Key(Form.operation, "The operation.", name="op")]
    a: Annotated[Operand, Key(Form.matrix, "The first input, as dtype:layout.")]
    b: Annotated[Operand | None, Key(Form.matrix, "The second input, as dtype:layout.", default=None)]
    ds: Annotated[tuple[Operand, ...], Key(Form.operands, "The epilogue's operands.", default=())]
    out: Annotated[Operand, Key(Form.matrix, "The output, as dtype:layout.")]
    acc: Annotated[DType, Key(Form.dtype, "The accumulator's dtype.")]
    epilogue: Annotated[
        str,
        Key(Form.epilogue, "A name, or an expression over acc, d0…, alpha and beta.", default="identity"),
    ]

    @property
    def operands(self) -> dict[str, Operand]:
        """Every operand by name: a, b, d0, d1, …, out."""
        return named_operands(self.a, self.b, self.ds, self.out)

    @property
    def computation(self) -> Computation:
        return _computation(self)

    def __str__(self) -> str:
        return signature_text(self.operation.name, self.operands, self.acc, self.epilogue)


def signature_text(op: str, operands: Mapping[str, object], acc: str, epilogue: str) -> str:
    """Bench runs and selections store this, so it may never change."""
    listed = " ".join(f"{name}={operand}" for name, operand in operands.items())
    return f"{op} {listed} acc={acc} epilogue={epilogue}"


def default_alignments(signature: Signature) -> tuple[tuple[str, int], ...]:
    return tuple((name, DEFAULT_ALIGN) for name in (*signature.operands, "workspace"))


def named_operands(a: T, b: T | None, ds: Iterable[T], out: T) -> dict[str, T]:
    return {"a": a, **({"b": b} if b else {}), **{f"d{index}": d for index, d in enumerate(ds)}, "out": out}


@lru_cache(maxsize=4096)
def _computation(signature: Signature) -> Computation:
    operation = signature.operation
    terms = [*operation.inputs, *[operation.output] * (len(signature.ds) + 1)]
    roles = [*[Role.factor] * len(operation.inputs), *[Role.epilogue_input] * len(signature.ds), Role.output]
    tensors = tuple(
        Tensor(name, operand.dtype, _axes(term, operand.layout), operand.layout, role)
        for (name, operand), term, role in zip(signature.operands.items(), terms, roles, strict=True)
    )
    return Computation(operation, tensors, signature.acc, signature.epilogue)


def _axes(term: str, layout: Layout) -> tuple[str, ...]:
    """A term with one index is a column."""
    *stack, rows, columns = [term, "1"] if len(term) == 1 else list(term)
    rows = "1" if layout in (Layout.per_col, Layout.scalar) else rows
    return *stack, rows, "1" if layout in (Layout.per_row, Layout.scalar) else columns


@lru_cache(maxsize=4096)
def variables_of(signature: Signature) -> frozenset[str]:
    """The built-in names that an instance's expressions can read."""
    computation = signature.computation
    per_tensor = (*computation.by_name, *computation.packed_strides())
    return frozenset((*COUNTS, *SCALARS, "sm_count", "workspace", "stream", *per_tensor))
