"""The problem that a call's arrays state, and whether an instance can be told it."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from muster.calling.arrays import Array
from muster.errors import Unsupported
from muster.launch.binding import accepted_values
from muster.model import epilogues
from muster.model.dtypes import DType, Layout
from muster.model.instance import Instance
from muster.model.parameters import runtime_parameters
from muster.model.problems import nominal_values
from muster.model.signature import Signature

_STORED_AS = {
    DType.f64: "float64",
    DType.f32: "float32",
    DType.tf32: "float32",
    DType.f16: "float16",
    DType.bf16: "bfloat16",
    DType.e4m3: "float8_e4m3fn",
    DType.e5m2: "float8_e5m2",
    DType.e4m3fnuz: "float8_e4m3fnuz",
    DType.e5m2fnuz: "float8_e5m2fnuz",
    DType.i32: "int32",
    DType.i8: "int8",
    DType.i4: "uint8",
    DType.cf32: "complex64",
}


class Placement(Struct, frozen=True):
    """`planes` of `lines` of `length` adjacent elements. The step between fewer than two means nothing."""

    address: int
    planes: int
    stride: int
    lines: int
    ld: int
    length: int


class Stated(Struct, frozen=True):
    """The sizes, batch included, and where each operand lies."""

    sizes: dict[str, int]
    operands: dict[str, Placement]


def stated(signature: Signature, arrays: Sequence[Array]) -> Stated:
    """Raises Unsupported if arrays do not have a signature's dtypes, shapes and layouts."""
    names = list(signature.operands)
    if len(arrays) != len(names):
        raise Unsupported(f"the inputs are {', '.join(names[:-1])}, but {len(arrays) - 1} were given")
    origins: dict[str, tuple[int, str]] = {}
    operands = {name: _place(signature, name, a, origins) for name, a in zip(names, arrays, strict=True)}
    if immutability := arrays[-1].immutability:
        raise Unsupported(f"out is {immutability}")
    return Stated({axis: size for axis, (size, _) in origins.items()}, operands)


def _place(signature: Signature, name: str, array: Array, origins: dict[str, tuple[int, str]]) -> Placement:
    operand = signature.operands[name]
    if array.dtype != (stored := _STORED_AS[operand.dtype]):
        packing = ", two values to a byte" * (operand.dtype is DType.i4)
        raise Unsupported(f"{name} is {array.dtype}, and must be {stored}{packing}")
    if any(stride % 1 for stride in array.strides):
        raise Unsupported(f"{name} has strides that are not whole elements")
    axes, dimensions = _dimensions(signature, name, array)
    inner = -2 if operand.layout in (Layout.col, Layout.per_row) else -1
    length, step = dimensions[inner]
    is_scattered = length > 1 and step != 1 and 0 not in array.shape
    if operand.dtype is DType.i4:
        dimensions = [(size, 2 * stride) for size, stride in dimensions]
        dimensions[inner] = (length := 2 * length), 1
    for axis, (size, _) in zip(axes, dimensions, strict=True):
        if axis == "1":
            if size != 1:
                raise Unsupported(f"{name} has shape {array.shape}, which is not {operand.layout}")
        elif (first := origins.setdefault(axis, (size, name)))[0] != size:
            raise Unsupported(
                f"{name} has shape {array.shape}, so {axis} = {size}, but {first[1]} has {axis} = {first[0]}"
            )
    if is_scattered:
        along = "column" if inner == -2 else "row"
        raise Unsupported(
            f"{name} has strides {tuple(map(int, array.strides))}, and must be {operand}: "
            f"the elements of each {along} adjacent"
        )
    planes, stride = dimensions[0]
    if len(dimensions) == 4 and (stack := dimensions[1])[0] > 1:
        if planes > 1 and stride != stack[0] * stack[1]:
            raise Unsupported(f"{name} must have the same stride between all its matrices")
        planes, stride = planes * stack[0], stack[1]
    return Placement(array.address, planes, stride, *dimensions[-3 - inner], length)


def _dimensions(signature: Signature, name: str, array: Array) -> tuple[list[str], list[tuple[int, int]]]:
    """The names of an operand's axes, from the batch to a matrix's two, with each one's size and stride."""
    axes, layout = list(signature.axes(name)), signature.operands[name].layout
    dimensions = list(zip(array.shape, map(int, array.strides), strict=True))
    shape = ", ".join(axes)
    if len(axes) == 1 or (layout is Layout.per_row and len(dimensions) == 1):
        axes, dimensions = [axes[0], "1"], [*dimensions, (1, 0)]
    if layout in (Layout.per_row, Layout.scalar):
        axes[-1] = "1"
    if layout in (Layout.per_col, Layout.scalar):
        axes[-2] = "1"
        dimensions[:0] = [(1, 0)] * (2 - len(dimensions))
    if len(dimensions) == len(axes):
        dimensions.insert(0, (1, 0))
    if len(dimensions) != len(axes) + 1:
        raise Unsupported(f"{name} has shape {array.shape}, and must be ({shape}) or (batch, {shape})")
    return ["batch", *axes], dimensions


def values_for(
    instance: Instance, problem: Stated, given: Mapping[str, Any], sm_count: int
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
        signature, accepted_values(instance, variables, {**problem.sizes, **given}), sm_count
    )
    alignments = dict(instance.align)
    for name, operand in signature.operands.items():
        place, bits = problem.operands[name], operand.dtype.bits
        alignment = max(alignments[name], operand.dtype.number.width // 8)
        if place.address % alignment:
            raise Unsupported(
                f"{name} starts at {place.address:#x}, which is not aligned to {alignment} bytes"
            )
        values[name] = place.address
        packed = place.length
        for variable, count, step in (
            ("ld_", place.lines, place.ld),
            ("stride_", place.planes, place.stride),
        ):
            variable += name
            if variable.startswith("ld_") and operand.layout not in (Layout.row, Layout.col):
                continue
            if fault := _stride_fault(variable, step, packed, variables, alignment * 8, bits):
                if count > 1:
                    raise Unsupported(fault)
                step = packed
            values[variable], packed = step, step * count
    return values


def _stride_fault(
    variable: str, step: int, packed: int, variables: frozenset[str], alignment: int, bits: int
) -> str | None:
    if step == packed:
        return None
    if step < packed:
        return f"{variable} is {step}, below {packed}: an operand cannot overlap itself or run backwards"
    if variable not in variables:
        return f"{variable} is {step}, but it cannot be told {variable}, which must be {packed}"
    if step * bits % alignment:
        return f"{variable} is {step}, but a padded stride must keep the alignment of {alignment // 8} bytes"
    return None
