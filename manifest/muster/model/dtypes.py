"""Element types, memory layouts, and the operand that pairs them."""

import math
from enum import StrEnum
from functools import cache

from msgspec import Struct

from muster.errors import Invalid, unknown


class Format(Struct, frozen=True):
    """How one real number is stored. An integer has no exponent bits."""

    width: int
    exponent_bits: int
    bias: int
    #: Fraction bits that arithmetic keeps. tf32 stores more than it keeps.
    precision: int
    max: float
    #: What the patterns beyond `max` mean: "ieee", "fn" (one NaN a sign) or "fnuz" (NaN in place of -0).
    specials: str = "ieee"

    @property
    def is_integer(self) -> bool:
        return self.exponent_bits == 0

    @property
    def fraction_bits(self) -> int:
        return self.width - 1 - self.exponent_bits

    @property
    def min(self) -> float:
        return -self.max - 1 if self.is_integer else -self.max

    @property
    def min_exponent(self) -> int:
        """The exponent of the least normal number."""
        return 1 - self.bias

    @property
    def max_exponent(self) -> int:
        return math.frexp(self.max)[1] - 1

    @property
    def exact_limit(self) -> int:
        """Every integer up to this one is held exactly."""
        return int(self.max) if self.is_integer else 2 << self.precision

    def nearest(self, value: float) -> float:
        """Round a finite value to this format's spacing, ties to even, with no regard for `max`."""
        if self.is_integer:
            return float(round(value))
        spacing = max(math.frexp(value)[1] - 1, self.min_exponent) - self.fraction_bits
        return math.ldexp(round(math.ldexp(value, -spacing)), spacing)

    def encode(self, value: float) -> int:
        """The bits of a finite value that this format holds exactly."""
        if self.is_integer:
            return int(value) % (1 << self.width)
        if value == 0:
            return 0
        exponent = max(math.frexp(value)[1] - 1, self.min_exponent)
        significand = int(math.ldexp(abs(value), self.fraction_bits - exponent))
        magnitude = ((exponent - self.min_exponent) << self.fraction_bits) + significand
        return magnitude | (value < 0) << (self.width - 1)


class DType(StrEnum):
    """An element type. `tf32` is stored as f32; `i4` is packed two to a byte, low nibble first."""

    f64 = "f64"
    f32 = "f32"
    tf32 = "tf32"
    f16 = "f16"
    bf16 = "bf16"
    e4m3 = "e4m3"
    e5m2 = "e5m2"
    e4m3fnuz = "e4m3fnuz"
    e5m2fnuz = "e5m2fnuz"
    i32 = "i32"
    i8 = "i8"
    i4 = "i4"
    cf32 = "cf32"

    @property
    def number(self) -> Format:
        """The format of the value, or of each part of a complex one."""
        return _FORMATS[self]

    @property
    def parts(self) -> int:
        return 2 if self is DType.cf32 else 1

    @property
    def bits(self) -> int:
        return self.number.width * self.parts


_F32 = Format(32, 8, 127, 23, (2 - 2**-23) * 2.0**127)
_FORMATS = {
    DType.f64: Format(64, 11, 1023, 52, (2 - 2**-52) * 2.0**1023),
    DType.f32: _F32,
    DType.tf32: Format(32, 8, 127, 10, (2 - 2**-10) * 2.0**127),
    DType.f16: Format(16, 5, 15, 10, 65504.0),
    DType.bf16: Format(16, 8, 127, 7, (2 - 2**-7) * 2.0**127),
    DType.e4m3: Format(8, 4, 7, 3, 448.0, "fn"),
    DType.e5m2: Format(8, 5, 15, 2, 57344.0),
    DType.e4m3fnuz: Format(8, 4, 8, 3, 240.0, "fnuz"),
    DType.e5m2fnuz: Format(8, 5, 16, 2, 57344.0, "fnuz"),
    DType.i32: Format(32, 0, 0, 31, 2.0**31 - 1),
    DType.i8: Format(8, 0, 0, 7, 127.0),
    DType.i4: Format(4, 0, 0, 3, 7.0),
    DType.cf32: _F32,
}
_OTHER_SPELLINGS = {
    DType.f64: "fp64 float64 double",
    DType.f32: "fp32 float32 float single",
    DType.tf32: "tfloat32 tensorfloat32 xf32 xfloat32",
    DType.f16: "fp16 float16 half",
    DType.bf16: "bfloat16 bfp16 bhalf",
    DType.e4m3: "e4m3fn fp8e4m3 fp8e4m3fn f8e4m3 f8e4m3fn fe4m3 float8e4m3fn floate4m3",
    DType.e5m2: "fp8e5m2 f8e5m2 fe5m2 float8e5m2 floate5m2",
    DType.e4m3fnuz: "fp8e4m3fnuz f8e4m3fnuz float8e4m3fnuz",
    DType.e5m2fnuz: "fp8e5m2fnuz f8e5m2fnuz float8e5m2fnuz",
    DType.i32: "int32 s32 int",
    DType.i8: "int8 s8",
    DType.i4: "int4 s4",
    DType.cf32: "complex64 c64 cfloat",
}


class Layout(StrEnum):
    """How a matrix lies in memory. The last three are broadcasts of m, n and 1 values, for ds."""

    row = "row"
    col = "col"
    per_row = "per_row"
    per_col = "per_col"
    scalar = "scalar"


def _plain(word: object) -> str:
    return "".join(filter(str.isalnum, str(word).lower().strip().removesuffix("_t")))


_DTYPES = {word: dtype for dtype in DType for word in (dtype, *_OTHER_SPELLINGS[dtype].split())}
_LAYOUTS = {_plain(layout): layout for layout in Layout} | {
    "rowmajor": Layout.row,
    "column": Layout.col,
    "colmajor": Layout.col,
    "columnmajor": Layout.col,
    "percolumn": Layout.per_col,
}


def parse_dtype(word: object) -> DType:
    plain = _plain(word)
    if plain in ("fp8", "f8", "bf8"):
        raise Invalid(f"dtype {word!r} is ambiguous; write e4m3, e5m2, e4m3fnuz or e5m2fnuz")
    if plain not in _DTYPES:
        raise Invalid(unknown("dtype", word, map(str, DType)))
    return _DTYPES[plain]


def is_layout(word: object) -> bool:
    return _plain(word) in _LAYOUTS


def parse_layout(word: object) -> Layout:
    if not is_layout(word):
        raise Invalid(unknown("layout", word, map(str, Layout)))
    return _LAYOUTS[_plain(word)]


class Operand(Struct, frozen=True):
    """A dtype in a layout, written `f16:row`."""

    dtype: DType
    layout: Layout

    def __str__(self) -> str:
        return f"{self.dtype}:{self.layout}"


@cache
def parse_operand(text: str) -> Operand:
    dtype, colon, layout = text.partition(":")
    if not colon:
        raise Invalid(f"{text!r} has no layout; write dtype:layout, such as f16:row")
    return Operand(parse_dtype(dtype.strip()), parse_layout(layout.strip()))
