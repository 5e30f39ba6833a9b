"""The problem that a call's arrays state, and whether an instance can take it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from muster.calling.arrays import Array
from muster.errors import Unsupported, unknown
from muster.launch.binding import accepted_values
from muster.model.computation import Computation
from muster.model.dtypes import Layout
from muster.model.expressions import scope_of
from muster.model.groups import TABLES
from muster.model.instance import Instance
from muster.model.parameters import runtime_parameters
from muster.model.problems import nominal_values
from muster.model.signature import COUNTS
from muster.model.tensors import Geometry, Role, Tensor, split_axis


class ArrayProblem(Struct, frozen=True):
    """The problem that a call's arrays state: its sizes, the batch included, and where each tensor lies."""

    sizes: dict[str, int]
    addresses: dict[str, int]
    #: Where a tensor has only one line or one plane, the stride between them has no meaning.
    geometries: dict[str, Geometry[int]]
    #: For each tensor, its place among the arrays. Only a table may be missing.
    order: list[int | None]


def problem_of(computation: Computation, arrays: Sequence[Array], k: int | None = None) -> ArrayProblem:
    """Raises Unsupported if arrays do not have the tensors' dtypes, shapes and layouts."""
    order = _order(computation, arrays)
    pairs = [(t, arrays[at]) for t, at in zip(computation.tensors, order, strict=True) if at is not None]
    for tensor, array in pairs:
        _check_elements(tensor, array)
    origins = {"k": (k, "the caller")} if k else {}
    plain = ((t, array) for t, array in pairs if not t.packing and t.role is not Role.table)
    geometries = {t.name: _geometry(computation, t, array, origins) for t, array in plain}
    sizes = {axis: size for axis, (size, _) in origins.items() if axis in COUNTS}
    sizes.setdefault("batch", 1)
    for size in (size for size in computation.operation.sizes if size not in sizes):
        raise Unsupported(
            f"every array that has {size} is packed, so give it as Caller(instance, {size}=...)"
        )
    for tensor, array in pairs:
        if tensor.role is Role.output and array.immutability:
            raise Unsupported(f"{tensor.name} is {array.immutability}")
        if tensor.packing or tensor.role is Role.table:
            geometries[tensor.name] = _packed_geometry(tensor, array, sizes)
        elif ((own := geometries[tensor.name]).rows, own.columns) != (wanted := tensor.shape_at(sizes)[1:]):
            raise Unsupported(
                f"{tensor.name} has {own.rows} x {own.columns} elements, not {wanted[0]} x {wanted[1]}"
                + ": one for each block" * (tensor.role is Role.quantization)
            )
    return ArrayProblem(sizes, {tensor.name: array.address for tensor, array in pairs}, geometries, order)


def _order(computation: Computation, arrays: Sequence[Array]) -> list[int | None]:
    places = {array.name: index for index, array in enumerate(arrays) if array.name}
    for name in sorted(places.keys() - computation.by_name.keys()):
        raise Unsupported(unknown("keyword", name, computation.by_name))
    for output in (output for output in computation.outputs if output.name not in places):
        raise Unsupported(f"the output {output.name} is missing; write {output.name}=...")
    inputs = [t.name for t in computation.inputs if t.role is not Role.table and t.name not in places]
    if (count := len(arrays) - len(places)) != len(inputs):
        advice = "; the groups' tables are given by name" * bool(computation.groups)
        raise Unsupported(f"the inputs are {', '.join(inputs)}, but {count} were given{advice}")
    return list(map((places | {name: index for index, name in enumerate(inputs)}).get, computation.by_name))


def group_values(instance: Instance, problem: ArrayProblem, max_group_size: int | None) -> dict[str, int]:
    """Raises Unsupported if the call lacks something that the instance is told of its groups."""
    told = instance.scope.mentions(*instance.requires, instance.workspace) | runtime_parameters(instance)
    given = {*problem.addresses, *["max_group_size"] * (max_group_size is not None)}
    for name in sorted(told & {*TABLES, "max_group_size"} - given if instance.signature.groups else ()):
        raise Unsupported(f"it takes {name}; write {name}=...")
    return {} if max_group_size is None else {"max_group_size": max_group_size}


def _check_elements(tensor: Tensor, array: Array) -> None:
    name, dtype = tensor.name, tensor.dtype
    if array.dtype != dtype.array_name and (dtype.bits >= 8 or array.dtype != f"{dtype.numpy_name}x2"):
        pairs = ", two values to a byte" * (dtype.bits < 8)
        raise Unsupported(f"{name} is {array.dtype}, and must be {dtype.array_name}{pairs}")
    if any(stride % 1 for stride in array.strides):
        raise Unsupported(f"{name} has strides that are not whole elements")


def _packed_geometry(tensor: Tensor, array: Array, sizes: Mapping[str, int]) -> Geometry[int]:
    """A packed array or a table may have any shape, since libraries keep theirs in many."""
    planes, length = scope_of(()).compile(tensor.geometry.planes, tensor.geometry.length)(sizes)
    count, step = math.prod(array.shape) * (2 if tensor.dtype.bits < 8 else 1), 1
    for size, stride in zip(reversed(array.shape), reversed(array.strides), strict=True):
        if size > 1 and stride != step and count:
            raise Unsupported(f"{tensor.name} must be a contiguous array")
        step *= size
    if count != planes * length:
        order = f": {tensor.packing}" * bool(tensor.packing)
        raise Unsupported(f"{tensor.name} has {count:,} elements, and must have {planes * length:,}{order}")
    return Geometry(planes, 1, length, True, length, length)


def _geometry(
    computation: Computation, tensor: Tensor, array: Array, origins: dict[str, tuple[int, str]]
) -> Geometry[int]:
    """`origins` has each size that is known so far, and the tensor that gave it."""
    name, is_packed = tensor.name, tensor.dtype.bits < 8
    dimensions, row_major = _dimensions(computation, tensor, array), tensor.geometry.row_major
    outer, inner = (-2, -1) if row_major else (-1, -2)
    length, step = dimensions[inner]
    is_scattered = length > 1 and step != 1 and 0 not in array.shape
    if is_packed:
        dimensions = [(size, 2 * stride) for size, stride in dimensions]
        dimensions[inner] = 2 * length, 1
    for axis, (size, _) in zip(("batch", *tensor.axes), dimensions, strict=True):
        if axis == "batch" and not tensor.has_batches:
            if size != 1:
                raise Unsupported(f"{name} has shape {array.shape}, but is one matrix for all batches")
        elif tensor.role is Role.quantization and axis not in COUNTS:
            continue  # These are counted once all the sizes are known.
        elif axis == "1":
            if size != 1:
                raise Unsupported(f"{name} has shape {array.shape}, which is not {tensor.layout}")
        else:
            own, multiple = split_axis(axis)
            if (first := origins.setdefault(own, (size // multiple, name)))[0] * multiple != size:
                raise Unsupported(
                    f"{name} has shape {array.shape}, so {axis} = {size}, "
                    f"but {first[1]} has {own} = {first[0]}"
                )
    if is_scattered:
        raise Unsupported(
            f"{name} has strides {tuple(map(int, array.strides))}, and must be {tensor.operand}: "
            f"the elements of each {'row' if row_major else 'column'} adjacent"
        )
    (planes, stride), *stack, (rows, _), (columns, _) = dimensions
    for count, step in stack:
        if count > 1:
            if planes > 1 and stride != count * step:
                raise Unsupported(f"{name} must have the same stride between all its matrices")
            planes, stride = planes * count, step
    return Geometry(planes, rows, columns, row_major, dimensions[outer][1], stride)


def _dimensions(computation: Computation, tensor: Tensor, array: Array) -> list[tuple[int, int]]:
    """The size and stride of the batch and of each of a tensor's axes. An array may omit axes of size 1."""
    dimensions = list(zip(array.shape, map(int, array.strides), strict=True))
    indices = computation.indices(tensor)
    is_by_group = computation.shares_rows and tensor.has_batches and tensor.is_broadcast
    if is_by_group and len(dimensions) == 1 + (tensor.layout is Layout.per_col):
        dimensions[1:1] = [(1, 0)] * (3 - len(dimensions))
    if len(indices) == 1 or (tensor.axes[-1] == "1" != tensor.axes[-2] and len(dimensions) == 1):
        dimensions.append((1, 0))
    if tensor.axes[-2] == "1":
        dimensions[:0] = [(1, 0)] * (2 - len(dimensions))
    if len(dimensions) == len(tensor.axes):
        dimensions.insert(0, (1, 0))
    if len(dimensions) != len(tensor.axes) + 1:
        shape = ", ".join(indices)
        raise Unsupported(f"{tensor.name} has shape {array.shape}, and must be ({shape}) or (batch, {shape})")
    return dimensions


def values_for(
    instance: Instance, problem: ArrayProblem, given: Mapping[str, Any], sm_count: int
) -> dict[str, Any]:
    """Every variable's value. Raises Unsupported for what lies outside the instance's contract."""
    signature, variables = instance.signature, runtime_parameters(instance)
    for name in ("alpha", "beta"):
        if given[name] != 1 and name not in signature.computation.variables:
            raise Unsupported(f"the epilogue {signature.epilogue} has no {name}")
    for name, size in problem.sizes.items():
        if not size:
            raise Unsupported(f"{name} is 0")
    values = nominal_values(
        signature.computation,
        accepted_values(instance, variables, {**problem.sizes, **given}),
        sm_count,
        signature.buffers,
    )
    alignments = dict(instance.align)
    for tensor in (tensor for tensor in instance.tensors if tensor.name in problem.addresses):
        name, alignment = tensor.name, tensor.alignment(alignments[tensor.name])
        address, geometry = problem.addresses[name], problem.geometries[name]
        if address % alignment:
            raise Unsupported(f"{name} starts at {address:#x}, which is not aligned to {alignment} bytes")
        values[name] = address
        steps = [(f"ld_{name}", geometry.lines, geometry.ld)] * tensor.has_ld
        steps += [(f"stride_{name}", geometry.planes, geometry.stride)] * tensor.has_batches
        packed = geometry.length
        for variable, count, step in steps:
            if fault := _stride_fault(variable, step, packed, variables, alignment * 8, tensor.dtype.bits):
                if count > 1:
                    raise Unsupported(fault)
                step = packed
            values[variable], packed = step, step * count
    return values


def _stride_fault(
    variable: str, step: int, packed: int, variables: frozenset[str], alignment: int, bits: int
) -> str | None:
    """Why an instance cannot take a stride, or None. `packed` is the stride that has no padding."""
    if step == packed:
        return None
    if step < packed:
        return f"{variable} is {step}, below {packed}: an operand cannot overlap itself or run backwards"
    if variable not in variables:
        return (
            f"{variable} is {step}, and must be {packed}, since the instance does not take it as an argument"
        )
    if step * bits % alignment:
        return f"{variable} is {step}, but a padded stride must keep the alignment of {alignment // 8} bytes"
    return None
