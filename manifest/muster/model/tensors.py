"""A tensor that an instance reads or writes, and how one lies in memory."""

from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Any, Generic, TypeVar

from msgspec import Struct

from muster.model.dtypes import DType, Layout, Operand
from muster.model.expressions import Evaluator, scope_of
from muster.model.outputs import Reduction
from muster.model.packing import Packing
from muster.model.quantization import Quantization
from muster.model.sparsity import Sparsity

#: A number of elements, or the expression that gives it.
Size = TypeVar("Size", int, str)
#: Planes, rows and columns.
Shape = tuple[int, int, int]


class Geometry(Struct, Generic[Size], frozen=True):
    """Matrices in memory, one in each plane. A line is a row or a column: whichever has adjacent elements."""

    planes: Size
    rows: Size
    columns: Size
    row_major: bool
    #: The elements from the start of one line to the next, and of one plane to the next.
    ld: Size
    stride: Size

    @property
    def lines(self) -> Size:
        return self.rows if self.row_major else self.columns

    @property
    def length(self) -> Size:
        """The elements in one line."""
        return self.columns if self.row_major else self.rows


def element_count(geometry: Geometry[int]) -> int:
    return geometry.planes * geometry.rows * geometry.columns


def offset_of(geometry: Geometry[int], plane: Any, row: Any, column: Any) -> Any:
    """How many elements from the first one an element lies. The indices may be arrays."""
    line, along = (row, column) if geometry.row_major else (column, row)
    return plane * geometry.stride + line * geometry.ld + along


def element_at(geometry: Geometry[int], offset: int) -> tuple[int, int, int] | None:
    """The plane, row and column of the element at an offset, or None if that is padding or lies outside."""
    if not element_count(geometry):
        return None
    plane, rest = divmod(offset, geometry.stride)
    line, along = divmod(rest, geometry.ld)
    if not (0 <= plane < geometry.planes and line < geometry.lines and along < geometry.length):
        return None
    return (plane, line, along) if geometry.row_major else (plane, along, line)


def span_of(geometry: Geometry[int]) -> int:
    """The elements from the first to the last, with the padding between them."""
    if not element_count(geometry):
        return 0
    last: int = offset_of(geometry, geometry.planes - 1, geometry.rows - 1, geometry.columns - 1)
    return last + 1


def split_axis(axis: str) -> tuple[str, int]:
    """An operand's axis as a size's name and its multiple, as "2 * n" is for a gated b."""
    multiple, _, name = axis.rpartition(" * ")
    return name, int(multiple or 1)


class Role(StrEnum):
    #: It is multiplied by any other factor, and summed into the accumulator.
    factor = "factor"
    epilogue_input = "epilogue_input"
    #: A factor's scales, zero points or offsets.
    quantization = "quantization"
    #: One of the arrays that describe the groups.
    table = "table"
    output = "output"


class Tensor(Struct, frozen=True, cache_hash=True):
    """Its name is also its pointer's variable, beside `ld_NAME` and `stride_NAME`."""

    name: str
    dtype: DType
    #: An expression for the size of each axis but the batch. The last two are a matrix's rows and columns,
    #: of which a vector or a broadcast has "1". An axis before those makes a stack of matrices.
    axes: tuple[str, ...]
    layout: Layout
    role: Role
    #: Without, it has one matrix for all batches, and its `stride_` is 0.
    has_batches: bool = True
    #: It takes the place of the layout.
    packing: Packing | None = None
    is_zero_padded: bool = False
    quantization: Quantization | None = None
    sparsity: Sparsity | None = None
    #: Those of an output other than `out`, as in `Output`.
    value: str = ""
    reduction: Reduction | None = None

    @property
    def operand(self) -> Operand:
        return Operand(self.dtype, self.layout)

    @property
    def is_broadcast(self) -> bool:
        """A broadcast is a single line, and its `ld_` is 0."""
        return self.layout not in (Layout.row, Layout.col)

    @property
    def has_ld(self) -> bool:
        """Whether its lines may be padded."""
        return not self.is_broadcast and not self.packing

    @property
    def geometry(self) -> Geometry[str]:
        """With a packing, each matrix is one row, which holds the padding too."""
        *stack, rows, columns = self.axes
        row_major = self.layout not in (Layout.col, Layout.per_row)
        planes = " * ".join(["batch", *stack]) if self.has_batches else "1"
        if self.packing:
            rows, columns, row_major = "1", self.packing.volume(rows, columns), True
        return Geometry(planes, rows, columns, row_major, f"ld_{self.name}", f"stride_{self.name}")

    def packed_strides(self) -> dict[str, str]:
        """The expressions for its `ld_` and `stride_` when nothing is padded."""
        geometry = self.geometry
        ld = {} if self.packing else {geometry.ld: geometry.length if self.has_ld else "0"}
        return ld | {geometry.stride: _packed_plane(self) if self.has_batches else "0"}

    def shape_at(self, values: Mapping[str, Any]) -> Shape:
        planes, rows, columns = _shape_evaluator(self)(values)
        return planes, rows, columns

    def geometry_at(self, values: Mapping[str, Any]) -> Geometry[int]:
        """Its geometry in a problem, given the values of the sizes and of its strides."""
        evaluate, row_major = _evaluator(self)
        planes, rows, columns, ld, stride = evaluate(values)
        return Geometry(planes, rows, columns, row_major, ld, stride)

    def bytes_of(self, elements: int) -> int:
        return -(-elements * self.dtype.bits // 8)

    def alignment(self, declared: int) -> int:
        """Its pointer's alignment in bytes, which is never less than the size of one of its numbers."""
        return max(declared, self.dtype.number.width // 8)


def _packed_plane(tensor: Tensor) -> str:
    geometry = tensor.geometry
    return f"{geometry.ld} * {geometry.lines}" if tensor.has_ld else geometry.length


@lru_cache(maxsize=4096)
def _shape_evaluator(tensor: Tensor) -> Evaluator:
    return scope_of(()).compile(tensor.geometry.planes, *tensor.axes[-2:])


@lru_cache(maxsize=4096)
def _evaluator(tensor: Tensor) -> tuple[Evaluator, bool]:
    geometry = tensor.geometry
    ld = geometry.ld if tensor.has_ld else geometry.length
    stride = geometry.stride if tensor.has_batches else _packed_plane(tensor)
    sizes = geometry.planes, geometry.rows, geometry.columns, ld, stride
    return scope_of(()).compile(*sizes), geometry.row_major
