"""The problem that a call's arrays state, and whether an instance can take it."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from muster.calling.arrays import Array
from muster.errors import Unsupported
from muster.launch.binding import accepted_values
from muster.model import epilogues
from muster.model.computation import Computation
from muster.model.dtypes import Layout
from muster.model.instance import Instance
from muster.model.parameters import runtime_parameters
from muster.model.problems import nominal_values
from muster.model.tensors import Geometry, Role, Tensor


class ArrayProblem(Struct, frozen=True):
    """The problem that a call's arrays state: its sizes, the batch included, and where each tensor lies."""

    sizes: dict[str, int]
    addresses: dict[str, int]
    #: Where a tensor has only one line or one plane, the stride between them has no meaning.
    geometries: dict[str, Geometry[int]]


def problem_of(computation: Computation, arrays: Sequence[Array]) -> ArrayProblem:
    """Raises Unsupported if arrays do not have the tensors' dtypes, shapes and layouts."""
    if len(arrays) != len(computation.tensors):
        names = ", ".join(tensor.name for tensor in computation.inputs)
        raise Unsupported(f"the inputs are {names}, but {len(arrays) - 1} were given")
    pairs = list(zip(computation.tensors, arrays, strict=True))
    origins: dict[str, tuple[int, str]] = {}
    geometries = {t.name: _geometry(t, computation.indices(t), array, origins) for t, array in pairs}
    for tensor, array in pairs:
        if tensor.role is Role.output and array.immutability:
            raise Unsupported(f"{tensor.name} is {array.immutability}")
    sizes = {axis: size for axis, (size, _) in origins.items()}
    return ArrayProblem(sizes, {tensor.name: array.address for tensor, array in pairs}, geometries)


def _geometry(
    tensor: Tensor, indices: str, array: Array, origins: dict[str, tuple[int, str]]
) -> Geometry[int]:
    """`origins` has each size that is known so far, and the tensor that gave it."""
    name, is_packed = tensor.name, tensor.dtype.bits < 8
    if array.dtype != tensor.dtype.array_name:
        packing = ", two values to a byte" * is_packed
        raise Unsupported(f"{name} is {array.dtype}, and must be {tensor.dtype.array_name}{packing}")
    if any(stride % 1 for stride in array.strides):
        raise Unsupported(f"{name} has strides that are not whole elements")
    dimensions, row_major = _dimensions(tensor, indices, array), tensor.geometry.row_major
    outer, inner = (-2, -1) if row_major else (-1, -2)
    length, step = dimensions[inner]
    is_scattered = length > 1 and step != 1 and 0 not in array.shape
    if is_packed:
        dimensions = [(size, 2 * stride) for size, stride in dimensions]
        dimensions[inner] = 2 * length, 1
    for axis, (size, _) in zip(("batch", *tensor.axes), dimensions, strict=True):
        if axis == "1":
            if size != 1:
                raise Unsupported(f"{name} has shape {array.shape}, which is not {tensor.layout}")
        elif (first := origins.setdefault(axis, (size, name)))[0] != size:
            raise Unsupported(
                f"{name} has shape {array.shape}, so {axis} = {size}, but {first[1]} has {axis} = {first[0]}"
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


def _dimensions(tensor: Tensor, indices: str, array: Array) -> list[tuple[int, int]]:
    """The size and stride of the batch and of each of a tensor's axes. An array may omit axes of size 1."""
    dimensions = list(zip(array.shape, map(int, array.strides), strict=True))
    if len(indices) == 1 or (tensor.layout is Layout.per_row and len(dimensions) == 1):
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
        if given[name] != 1 and name not in epilogues.variables(signature.epilogue):
            raise Unsupported(f"the epilogue {signature.epilogue} has no {name}")
    for name, size in problem.sizes.items():
        if not size:
            raise Unsupported(f"{name} is 0")
    values = nominal_values(
        signature.computation, accepted_values(instance, variables, {**problem.sizes, **given}), sm_count
    )
    alignments = dict(instance.align)
    for tensor in instance.tensors:
        name, alignment = tensor.name, tensor.alignment(alignments[tensor.name])
        address, geometry = problem.addresses[name], problem.geometries[name]
        if address % alignment:
            raise Unsupported(f"{name} starts at {address:#x}, which is not aligned to {alignment} bytes")
        values[name] = address
        steps = [] if tensor.is_broadcast else [(f"ld_{name}", geometry.lines, geometry.ld)]
        packed = geometry.length
        for variable, count, step in (*steps, (f"stride_{name}", geometry.planes, geometry.stride)):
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
