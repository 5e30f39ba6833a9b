"""Python records as C++ structs: their declarations, and their bytes.

A record is a msgspec Struct. Its fields' annotations give the members' types: `int` and `bool` are i64,
`float` is double, an IntEnum is an enum of 4 bytes, and the aliases here give the rest.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import IntEnum
from functools import cache
from typing import Annotated, Any, Generic, TypeVar, cast, get_args, get_origin, get_type_hints

from msgspec import Struct
from msgspec.structs import astuple

Record = TypeVar("Record", bound=Struct)

_STRUCT_ALIGNMENT = 8


class CType(Struct, frozen=True):
    name: str
    #: Its code in the `struct` module.
    code: str
    #: What follows a member's name: the brackets of an array.
    suffix: str = ""

    @property
    def size(self) -> int:
        return struct.calcsize(f"<{self.code}")

    @property
    def alignment(self) -> int:
        return _STRUCT_ALIGNMENT if self.code.endswith("s") else self.size


U64 = Annotated[int, CType("u64", "Q")]
I32 = Annotated[int, CType("int", "i")]
_PLAIN = {int: CType("i64", "q"), bool: CType("i64", "q"), float: CType("double", "d")}


def pointer_to(target: str) -> CType:
    """For the annotation of an address: `Annotated[int, pointer_to("const double")]`."""
    return CType(f"{target} *", "Q")


class Packed(bytes, Generic[Record]):
    """The bytes of a record, as a member of another. A part that seldom changes is thus packed only once."""


class PackedArray(bytes, Generic[Record]):
    """Records in a row. `Annotated[PackedArray[Slot], 8]` has room for 8, and zeros after those given."""


def _c_type(annotation: Any) -> CType:
    if get_origin(annotation) is Annotated:
        inner, detail = get_args(annotation)
        if isinstance(detail, CType):
            return detail
        element = _c_type(inner)
        return CType(element.name, f"{element.size * detail}s", f"[{detail}]")
    if get_origin(annotation) in (Packed, PackedArray):
        (argument,) = get_args(annotation)
        record = get_origin(argument) or argument
        return CType(record.__name__, f"{size_of(record)}s")
    if isinstance(annotation, TypeVar):  # A generic record, such as Geometry, is packed with numbers.
        return _PLAIN[int]
    return CType(annotation.__name__, "i") if issubclass(annotation, IntEnum) else _PLAIN[annotation]


class _Member(Struct, frozen=True):
    name: str
    c_type: CType
    offset: int


@cache
def _layout(record: type[Struct]) -> tuple[list[_Member], struct.Struct]:
    annotations = get_type_hints(record, include_extras=True)
    members, codes = [], "<"
    for name in record.__struct_fields__:
        c_type = _c_type(annotations[name])
        codes += "x" * (-struct.calcsize(codes) % c_type.alignment)
        members.append(_Member(name, c_type, struct.calcsize(codes)))
        codes += c_type.code
    codes += "x" * (-struct.calcsize(codes) % _STRUCT_ALIGNMENT)
    return members, struct.Struct(codes)


def size_of(record: type[Struct]) -> int:
    return _layout(record)[1].size


@cache
def packer_of(record: type[Record]) -> Callable[..., Packed[Record]]:
    """A function of a record's fields, in the order of `astuple`."""
    return cast(Callable[..., Packed[Record]], _layout(record)[1].pack)


def pack(record: Record) -> Packed[Record]:
    return packer_of(type(record))(*astuple(record))


def array_of(records: Iterable[Packed[Record]]) -> PackedArray[Record]:
    return b"".join(records)  # type: ignore[return-value]


def unpack(record: type[Record], data: bytes) -> Record:
    values = _layout(record)[1].unpack(data)
    return record(**dict(zip(record.__struct_fields__, values, strict=True)))


def declarations(constants: Mapping[str, float], types: Iterable[type[Struct] | type[IntEnum]]) -> list[str]:
    """Lines of C++, which does not compile unless every member lies where `pack` puts it.

    The constant MAX_STACK becomes kMaxStack, and so does an enum's member. A type must follow those that it
    uses. The C++ that includes the lines defines i64, u64 and OFFSET_OF.
    """
    lines = [
        f"constexpr {_PLAIN[type(value)].name} {_constant_name(name)} = {value!r};"
        for name, value in constants.items()
    ]
    for declared in types:
        lines += _enum(declared) if issubclass(declared, IntEnum) else _struct(declared)
    return lines


def _constant_name(name: str) -> str:
    return "k" + name.title().replace("_", "")


def _enum(enum: type[IntEnum]) -> Iterator[str]:
    members = ", ".join(f"{_constant_name(member.name)} = {member.value}" for member in enum)
    yield f"enum {enum.__name__} : int {{ {members} }};"


def _struct(record: type[Struct]) -> Iterator[str]:
    name, (members, layout) = record.__name__, _layout(record)
    yield f"struct alignas({_STRUCT_ALIGNMENT}) {name} {{"
    for member in members:
        yield f"  {member.c_type.name} {member.name}{member.c_type.suffix};"
    yield "};"
    yield f"static_assert(sizeof({name}) == {layout.size});"
    for member in members:
        yield f"static_assert(OFFSET_OF({name}, {member.name}) == {member.offset});"
