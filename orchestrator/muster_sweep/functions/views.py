"""The shape and strides of the array that a function gets for a tensor."""

import math

from muster import DType, Unsupported
from muster.model.computation import Computation
from muster.model.expressions import Values
from muster.model.tensors import Role, Tensor
from muster_sweep.functions.libraries import View

#: The size and the stride of each dimension.
_Axes = list[tuple[int, int]]


def view_of(computation: Computation, tensor: Tensor, values: Values, is_batched: bool) -> View:
    """Raises Unsupported if no array can hold the tensor at these sizes."""
    geometry = tensor.geometry_at(values)
    axes, inner = (
        _packed(tensor, values) if tensor.packing else _matrix(computation, tensor, values, is_batched)
    )
    depth = values[tensor.axes[0]] if len(tensor.axes) > 2 else 1
    if len(tensor.axes) > 2:
        axes.insert(0, (depth, geometry.stride))
    if is_batched and tensor.has_batches:
        axes.insert(0, (values["batch"], depth * geometry.stride))
    dtype = tensor.dtype
    if dtype.bits < 8:
        if not axes or axes[inner][0] % 2:
            raise Unsupported(
                f"{tensor.name} has two values to a byte, so its lines must have an even length"
            )
        length = axes[inner][0]
        dtype, axes = DType.u8, [(size, stride // 2) for size, stride in axes]
        axes[inner] = length // 2, 1
    shape, strides = tuple(size for size, _ in axes), tuple(stride for _, stride in axes)
    return View(values[tensor.name], dtype, shape, strides)


def _matrix(computation: Computation, tensor: Tensor, values: Values, is_batched: bool) -> tuple[_Axes, int]:
    """Its axes, and which has adjacent elements. A d gets the shortest shape that broadcasts against out."""
    geometry = tensor.geometry_at(values)
    ld = max(geometry.ld, 1)
    axes = [(geometry.rows, ld), (geometry.columns, 1)]
    if not geometry.row_major:
        axes = [(geometry.rows, 1), (geometry.columns, 1 if tensor.is_broadcast else ld)]
    if len(computation.indices(tensor)) == 1 or tensor.role is Role.table:
        return axes[:1], -1
    if (
        computation.shares_rows and tensor.has_batches and tensor.is_broadcast
    ):  # Rows index it by their groups.
        return axes[1:] if tensor.axes[-1] != "1" else [], -1
    if tensor.role is not Role.quantization and not (is_batched and tensor.has_batches):
        for size in tensor.axes[-2:]:
            if size != "1":
                break
            del axes[0]
    return axes, -1 if geometry.row_major else -2


def _packed(tensor: Tensor, values: Values) -> tuple[_Axes, int]:
    """An axis for each factor on the packing's right side."""
    assert tensor.packing
    sizes = [digit.size for digit in tensor.packing.digits(*tensor.shape_at(values)[1:])]
    return [(size, math.prod(sizes[index + 1 :])) for index, size in enumerate(sizes)], -1
