"""Argument types, and packing arguments into a kernel's parameter block."""

import itertools
import math
import struct
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from muster.errors import Invalid, MusterError, unknown
from muster.model.dtypes import DType, parse_dtype
from muster.model.steps import Argument

MAX_BYTES = 32764

#: Each complex type, with the type of its parts.
COMPLEX = {str(dtype): f"f{dtype.number.width}" for dtype in DType if dtype.parts == 2}
#: Each type's code for the `struct` module. Narrow floats travel as their bits.
CODES = {
    "ptr": "Q",
    "bool": "?",
    "i8": "b",
    "u8": "B",
    "i16": "h",
    "u16": "H",
    "i32": "i",
    "u32": "I",
    "i64": "q",
    "u64": "Q",
    "f32": "f",
    "f64": "d",
    **{name: {"f32": "ff", "f64": "dd"}[part] for name, part in COMPLEX.items()},
    "f16": "H",
    "bf16": "H",
    "tensormap": "128s",
}
_ALIGNMENTS = {"pad": 1, "tensormap": 64}
_SPELLINGS = {"pointer": "ptr", "size_t": "u64", "long": "i64", "unsigned": "u32"}
_SPELLINGS |= dict.fromkeys(("tensor_map", "cutensormap"), "tensormap") | {
    f"{word}{bits}{suffix}": f"{letter}{bits}"
    for word, letter in (("int", "i"), ("s", "i"), ("uint", "u"))
    for bits in (8, 16, 32, 64)
    for suffix in ("", "_t")
}


class Parameter(Struct, frozen=True):
    """Where a binary's metadata puts one of a kernel's parameters, in bytes."""

    offset: int
    size: int


def parse_type(word: str) -> str:
    name = _SPELLINGS.get(word.lower(), word.lower())
    if name not in CODES and name != "pad":
        try:
            name = str(parse_dtype(name))
        except Invalid:
            name = ""
        if name not in CODES:
            raise Invalid(unknown("argument type", word, [*CODES, "pad"]))
    return name


def size_of(argument: Argument) -> int:
    return int(argument.value) if argument.type == "pad" else struct.calcsize("<" + CODES[argument.type])


def _aligned(offset: int, argument: Argument) -> int:
    alignment = _ALIGNMENTS.get(argument.type) or struct.calcsize("<" + CODES[argument.type][0])
    return -(-offset // alignment) * alignment


def layout(arguments: Sequence[Argument], parameters: Sequence[Parameter] | None = None) -> struct.Struct:
    """Lay arguments out as the binary's parameters lie or, without those, as a C struct."""
    if parameters is None:
        offsets, end = [], 0
        for argument in arguments:
            offsets.append(_aligned(end, argument))
            end = offsets[-1] + size_of(argument)
        total = -(-end // 8) * 8
    else:
        offsets = offsets_in(parameters, arguments)
        total = max((parameter.offset + parameter.size for parameter in parameters), default=0)
    codes, end = ["<"], 0
    for argument, offset in zip(arguments, offsets, strict=True):
        if argument.type != "pad":
            codes.append(f"{offset - end}x{CODES[argument.type]}")
            end = offset + size_of(argument)
    return struct.Struct("".join(codes) + f"{total - end}x")


def offsets_in(parameters: Sequence[Parameter], arguments: Sequence[Argument]) -> list[int]:
    """Give each parameter one argument, or several if it is a struct."""
    try:
        return _offsets_in(parameters, arguments, is_sparing=True)
    except MusterError:
        # Sparing arguments for later parameters starves a struct, when the fault is that one is missing.
        return _offsets_in(parameters, arguments, is_sparing=False)


def _offsets_in(
    parameters: Sequence[Parameter], arguments: Sequence[Argument], is_sparing: bool
) -> list[int]:
    offsets: list[int] = []
    end = 0
    remaining = list(itertools.accumulate(int(argument.type != "pad") for argument in reversed(arguments)))[
        ::-1
    ]

    def mismatch(problem: str) -> MusterError:
        sizes = ", ".join(str(parameter.size) for parameter in parameters)
        return MusterError(f"{problem}; the kernel takes {len(parameters)} parameters, of {sizes or 0} bytes")

    for number, parameter in enumerate(parameters, 1):
        limit = parameter.offset + parameter.size
        for argument in arguments[len(offsets) :]:  # Padding that is spelt out between two parameters.
            if argument.type != "pad" or end + size_of(argument) > parameter.offset:
                break
            offsets.append(end)
            end += size_of(argument)
        end = parameter.offset
        members: list[Argument] = []
        for argument in arguments[len(offsets) :]:
            offset = parameter.offset + _aligned(end - parameter.offset, argument)
            # Every later parameter needs an argument, so this one cannot take them for its tail padding.
            spare = not is_sparing or remaining[len(offsets)] > len(parameters) - number
            if offset + size_of(argument) > limit or (members and argument.type != "pad" and not spare):
                break
            members.append(argument)
            offsets.append(offset)
            end = offset + size_of(argument)
        if not members and len(offsets) == len(arguments):
            raise mismatch(f"`args` has no argument left for parameter {number}")
        filled = max((_aligned(end - parameter.offset, member) for member in members), default=0)
        if filled != parameter.size:
            first = len(offsets) - len(members)
            given = ", ".join(map(_briefly, members or [arguments[first]]))
            raise mismatch(
                f"argument {first + 1} ({given}) does not fit parameter {number} of {parameter.size} bytes"
            )
    if extra := [argument for argument in arguments[len(offsets) :] if argument.type != "pad"]:
        raise mismatch(f"no parameter is left for the argument `{_briefly(extra[0])}`")
    return offsets + [end] * (len(arguments) - len(offsets))


def _briefly(argument: Argument) -> str:
    return str(argument).partition(", dtype(")[0]


def members_of(argument_type: str, value: Any) -> tuple[Any, ...]:
    """What `struct` takes for a value. Raises ValueError if the type cannot hold it."""
    if part_type := COMPLEX.get(argument_type):
        return (*members_of(part_type, value.real), *members_of(part_type, value.imag))
    if value.imag:
        raise ValueError
    value = value.real
    if argument_type in DType.__members__ and not (number := DType(argument_type).number).is_integer:
        if not math.isfinite(value) or abs(value) > number.max:
            raise ValueError
        return (number.encode(number.nearest(value)) if number.width < 32 else value,)
    bits = 8 * struct.calcsize("<" + CODES[argument_type])
    lowest = -(1 << (bits - 1)) if argument_type[0] == "i" else 0
    if value != int(value) or not lowest <= value < lowest + (2 if argument_type == "bool" else 1 << bits):
        raise ValueError
    return (int(value),)


def scalar_bytes(dtype: DType, value: complex) -> bytes:
    """The bytes that `ptr alpha` points at."""
    number = dtype.number
    parts = (value.real, value.imag)[: dtype.parts]
    return b"".join(number.encode(number.nearest(p)).to_bytes(-(-number.width // 8), "little") for p in parts)
