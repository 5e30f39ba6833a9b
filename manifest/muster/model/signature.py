"""A signature: what an instance computes, and on which types."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.dtypes import DType, Layout, Operand
from muster.model.expressions import Definitions
from muster.model.groups import TABLES, Groups
from muster.model.keys import Form, Key
from muster.model.operations import Operation
from muster.model.outputs import Output, Reduction
from muster.model.packing import Packing
from muster.model.quantization import Quantization
from muster.model.sparsity import Sparsity
from muster.model.tensors import Role, Tensor

T = TypeVar("T")

SCALARS = ("alpha", "beta")

COUNTS = ("m", "n", "k", "batch", "split_k")
#: Bytes, for a pointer whose alignment a contract does not state.
DEFAULT_ALIGN = 16
#: The keys that say more of a computation than its dtypes, layouts and epilogue. Each is empty by default.
DETAILS = (
    "quantized",
    "packing",
    "zero_padded",
    "sparse",
    "broadcast",
    "groups",
    "gate",
    "outputs",
    "reduction",
)


class Signature(Struct, frozen=True, cache_hash=True):
    """What an instance computes, and on which types: the common case of a computation, as users write it."""

    operation: Annotated[Operation, Key(Form.operation, "The operation.", name="op")]
    a: Annotated[Operand, Key(Form.matrix, "The first input, as dtype:layout.")]
    b: Annotated[Operand | None, Key(Form.matrix, "The second input, as dtype:layout.", default=None)]
    ds: Annotated[tuple[Operand, ...], Key(Form.operands, "The epilogue's operands.", default=())]
    out: Annotated[Operand | None, Key(Form.matrix, "The output, as dtype:layout.", default=None)]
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
    groups: Annotated[Groups | None, Key(Form.groups, "How a GEMM's rows are divided among several bs.")] = (
        None
    )
    gate: Annotated[
        str | None,
        Key(Form.choice, "Where b has the columns of acc0 and acc1.", choices=("halves", "interleaved")),
    ] = None
    outputs: Annotated[tuple[tuple[str, Output], ...], Key(Form.outputs, "More outputs, by name.")] = ()
    reduction: Annotated[
        Reduction | None, Key(Form.reduction, "How a reduce combines its partitions. Default: sum.")
    ] = None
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


def named_operands(a: T, b: T | None, ds: Iterable[T], out: T | None) -> dict[str, T]:
    given = {"a": a, "b": b, **{f"d{index}": d for index, d in enumerate(ds)}, "out": out}
    return {name: operand for name, operand in given.items() if operand}


@lru_cache(maxsize=4096)
def _computation(signature: Signature) -> Computation:
    operation, groups = signature.operation, signature.groups
    terms = dict(zip("ab", operation.inputs, strict=False))
    rows = {"m": groups.rows} if groups else {}
    columns = {"n": "2 * n"} if signature.gate else {}

    def tensor(name: str, operand: Operand, role: Role) -> Tensor:
        term, sizes = (terms[name], columns) if role is Role.factor else (operation.output, rows)
        axes = tuple(sizes.get(axis, axis) for axis in _axes(term, operand.layout))
        return Tensor(name, operand.dtype, axes, operand.layout, role)

    roles = dict.fromkeys(terms, Role.factor) | {"out": Role.output}
    tensors = [
        tensor(name, own, roles.get(name, Role.epilogue_input)) for name, own in signature.operands.items()
    ]
    if signature.details:
        tensors += _parts(signature, tensors[: len(terms)])
        if groups:
            tensors += [
                Tensor(name, DType.i32, (groups.table_length(name), "1"), Layout.per_row, Role.table)
                for name in TABLES
            ]
        for name, own in signature.outputs:
            tensors.append(
                replace(tensor(name, own.type, Role.output), value=own.value, reduction=own.reduction)
            )
        tensors = sorted(
            (_detailed(signature, own) for own in tensors), key=lambda own: own.role is Role.output
        )
    reduction = signature.reduction or Reduction.sum
    return Computation(
        operation, tuple(tensors), signature.acc, signature.epilogue, reduction, groups, signature.gate
    )


def _parts(signature: Signature, factors: Iterable[Tensor]) -> Iterator[Tensor]:
    for factor in factors:
        if quantization := dict(signature.quantized).get(factor.name):
            axes = (*factor.axes[:-2], *quantization.blocks_along(*factor.axes[-2:]))
            for part, matrix in quantization.matrices.items():
                yield Tensor(f"{part}_{factor.name}", matrix.dtype, axes, matrix.layout, Role.quantization)


def _detailed(signature: Signature, tensor: Tensor) -> Tensor:
    return replace(
        tensor,
        has_batches=tensor.name not in signature.broadcast and not _is_for_all_groups(signature, tensor),
        packing=dict(signature.packing).get(tensor.name),
        is_zero_padded=tensor.name in signature.zero_padded,
        quantization=dict(signature.quantized).get(tensor.name),
        sparsity=dict(signature.sparse).get(tensor.name),
    )


def _is_for_all_groups(signature: Signature, tensor: Tensor) -> bool:
    if not signature.groups or not signature.groups.shares_rows:
        return tensor.role is Role.table
    if tensor.role in (Role.factor, Role.quantization):
        return tensor.name.rpartition("_")[2] == "a"
    return tensor.layout not in (Layout.per_col, Layout.scalar)


def _axes(term: str, layout: Layout) -> tuple[str, ...]:
    """A term with one index is a column."""
    *stack, rows, columns = [term, "1"] if len(term) == 1 else list(term)
    rows = "1" if layout in (Layout.per_col, Layout.scalar) else rows
    return *stack, rows, "1" if layout in (Layout.per_row, Layout.scalar) else columns


@lru_cache(maxsize=4096)
def variables_of(signature: Signature) -> frozenset[str]:
    """The built-in names that an instance's expressions can read."""
    names = (*COUNTS, *SCALARS, "sm_count", "stream", *signature.pointers, *signature.computation.derived())
    return frozenset(names) - ({"batch"} if signature.groups else set())
