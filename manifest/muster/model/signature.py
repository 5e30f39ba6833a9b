"""A signature: what an instance computes, and on which types."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.dtypes import DType, Layout, Operand
from muster.model.expressions import Definitions
from muster.model.keys import Form, Key
from muster.model.operations import Operation
from muster.model.packing import Packing
from muster.model.quantization import Quantization
from muster.model.sparsity import Sparsity
from muster.model.tensors import Role, Tensor

T = TypeVar("T")

SCALARS = ("alpha", "beta")

COUNTS = ("m", "n", "k", "batch", "split_k")
#: Bytes, for a pointer whose alignment a contract does not state.
DEFAULT_ALIGN = 16
#: The keys that say more of the tensors than their dtypes and layouts. Each is empty by default.
DETAILS = ("quantized", "packing", "zero_padded", "sparse", "broadcast")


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
    quantized: Annotated[
        tuple[tuple[str, Quantization], ...],
        Key(Form.quantizations, "For a or b: its value is (stored - zero) * scale + offset."),
    ] = ()
    packing: Annotated[
        tuple[tuple[str, Packing], ...], Key(Form.packings, "An input's order in memory, as in einops.")
    ] = ()
    zero_padded: Annotated[
        tuple[str, ...], Key(Form.inputs, "The packed inputs whose padding the caller fills with zeros.")
    ] = ()
    sparse: Annotated[
        tuple[tuple[str, Sparsity], ...], Key(Form.sparsities, "For a or b: its sparsity along k.")
    ] = ()
    broadcast: Annotated[
        tuple[str, ...], Key(Form.inputs, "The inputs that have one matrix for all batches.")
    ] = ()
    #: These are no part of what is computed. They are here because every expression can read their names.
    buffers: Annotated[
        Definitions, Key(Form.buffer_sizes, "The bytes of each buffer that `prepare` fills.")
    ] = ()

    @property
    def operands(self) -> dict[str, Operand]:
        """Every operand by name: a, b, d0, d1, …, out."""
        return named_operands(self.a, self.b, self.ds, self.out)

    @property
    def computation(self) -> Computation:
        return _computation(self)

    @property
    def pointers(self) -> tuple[str, ...]:
        """The names of the tensors and of the buffers, and "workspace"."""
        return (*self.computation.by_name, *dict(self.buffers), "workspace")

    @property
    def details(self) -> dict[str, Any]:
        """Those of DETAILS that it has, as a pack writes them."""
        return {key: written(value) for key in DETAILS if (value := getattr(self, key))}

    def __str__(self) -> str:
        return signature_text(self.operation.name, self.operands, self.acc, self.epilogue, self.details)


def written(detail: Any) -> Any:
    """The plain data for the value of one of DETAILS, which is not empty."""
    if isinstance(detail, tuple):
        return list(detail) if isinstance(detail[0], str) else {name: written(own) for name, own in detail}
    return detail.written() if hasattr(detail, "written") else str(detail)


def signature_text(
    op: str, operands: Mapping[str, object], acc: str, epilogue: str, details: Mapping[str, Any]
) -> str:
    """Bench runs and selections store this, so it may never change."""
    listed = " ".join(f"{name}={operand}" for name, operand in operands.items())
    more = "".join(f" {key}={flow_text(details[key])}" for key in DETAILS if details.get(key))
    return f"{op} {listed} acc={acc} epilogue={epilogue}{more}"


def flow_text(data: Any) -> str:
    """Plain data on one line, much as YAML has it."""
    if isinstance(data, Mapping):
        return "{" + ", ".join(f"{key}: {flow_text(value)}" for key, value in data.items()) + "}"
    return "[" + ", ".join(map(flow_text, data)) + "]" if isinstance(data, list) else str(data)


def default_alignments(signature: Signature) -> tuple[tuple[str, int], ...]:
    return tuple((name, DEFAULT_ALIGN) for name in signature.pointers)


def named_operands(a: T, b: T | None, ds: Iterable[T], out: T) -> dict[str, T]:
    return {"a": a, **({"b": b} if b else {}), **{f"d{index}": d for index, d in enumerate(ds)}, "out": out}


@lru_cache(maxsize=4096)
def _computation(signature: Signature) -> Computation:
    operation = signature.operation
    terms = [*operation.inputs, *[operation.output] * (len(signature.ds) + 1)]
    roles = [*[Role.factor] * len(operation.inputs), *[Role.epilogue_input] * len(signature.ds), Role.output]
    *inputs, output = (
        Tensor(name, operand.dtype, _axes(term, operand.layout), operand.layout, role)
        for (name, operand), term, role in zip(signature.operands.items(), terms, roles, strict=True)
    )
    if signature.details:
        inputs = [_detailed(signature, tensor) for tensor in (*inputs, *_parts(signature, inputs))]
    return Computation(operation, (*inputs, output), signature.acc, signature.epilogue)


def _parts(signature: Signature, inputs: Iterable[Tensor]) -> Iterator[Tensor]:
    for factor in inputs:
        if quantization := dict(signature.quantized).get(factor.name):
            axes = (*factor.axes[:-2], *quantization.blocks_along(*factor.axes[-2:]))
            for part, matrix in quantization.matrices.items():
                yield Tensor(f"{part}_{factor.name}", matrix.dtype, axes, matrix.layout, Role.quantization)


def _detailed(signature: Signature, tensor: Tensor) -> Tensor:
    return replace(
        tensor,
        has_batches=tensor.name not in signature.broadcast,
        packing=dict(signature.packing).get(tensor.name),
        is_zero_padded=tensor.name in signature.zero_padded,
        quantization=dict(signature.quantized).get(tensor.name),
        sparsity=dict(signature.sparse).get(tensor.name),
    )


def _axes(term: str, layout: Layout) -> tuple[str, ...]:
    """A term with one index is a column."""
    *stack, rows, columns = [term, "1"] if len(term) == 1 else list(term)
    rows = "1" if layout in (Layout.per_col, Layout.scalar) else rows
    return *stack, rows, "1" if layout in (Layout.per_row, Layout.scalar) else columns


@lru_cache(maxsize=4096)
def variables_of(signature: Signature) -> frozenset[str]:
    """The built-in names that an instance's expressions can read."""
    strides = signature.computation.packed_strides()
    return frozenset((*COUNTS, *SCALARS, "sm_count", "stream", *signature.pointers, *strides))
