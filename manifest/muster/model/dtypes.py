"""Element types, memory layouts, and the operand that pairs them."""

import math
from collections.abc import Callable
from enum import IntEnum, StrEnum, auto
from functools import cache
from typing import Any, Self

from msgspec import Struct

from muster.errors import Invalid, unknown


class Specials(IntEnum):
    """What a floating-point format's patterns beyond its largest number mean."""

    #: Infinities and NaNs.
    ieee = auto()
    #: One NaN of each sign.
    fn = auto()
    #: There are none, and the pattern of -0 is NaN.
    fnuz = auto()
    #: Every pattern is a number.
    none = auto()


class Format(Struct, frozen=True):
    """How one real number is stored. An integer has no exponent bits."""

    width: int
    exponent_bits: int
    bias: int
    #: Fraction bits that arithmetic keeps. tf32 stores more than it keeps.
    precision: int
    max: float
    specials: Specials = Specials.ieee
    is_signed: bool = True

    @property
    def is_integer(self) -> bool:
        return self.exponent_bits == 0

    @property
    def has_range(self) -> bool:
        """Whether it has enough exponents for some values to be much larger than others."""
        return self.exponent_bits > 2

    @property
    def has_infinity(self) -> bool:
        return not self.is_integer and self.specials is Specials.ieee

    @property
    def fraction_bits(self) -> int:
        return self.width - self.is_signed - self.exponent_bits

    @property
    def has_unused_bits(self) -> bool:
        """Whether it stores fraction bits that arithmetic may drop, as tf32 does."""
        return not self.is_integer and self.precision < self.fraction_bits

    @property
    def min(self) -> float:
        if not self.is_signed:
            return 0.0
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

    def shortest(self, value: float) -> float:
        """A fraction in as few digits as `nearest` needs to give it back: 0.7 for f32's 0.699999988079071."""
        shorter = (float(f"{value:.{digits}g}") for digits in range(2, 17) if value % 1)
        return next((each for each in shorter if self.nearest(each) == value), value)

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


def _floating(exponent_bits: int, fraction_bits: int, precision: int | None = None) -> Format:
    """A format in the manner of IEEE 754's, with infinities and NaNs."""
    bias, precision = 2 ** (exponent_bits - 1) - 1, precision or fraction_bits
    return Format(
        1 + exponent_bits + fraction_bits, exponent_bits, bias, precision, (2 - 2**-precision) * 2.0**bias
    )


def _integer(width: int, is_signed: bool = True) -> Format:
    """An integer of 4, 8, 16 or 32 bits. The float64 reference could not hold a wider one."""
    value_bits = width - is_signed
    return Format(width, 0, 0, value_bits, 2.0**value_bits - 1, is_signed=is_signed)


class DType(StrEnum):
    """An element type. All that Muster does with one follows from its entry here.

    An entry has its name; the format of a number; NumPy's or ml_dtypes' name for such a number; other
    spellings, without punctuation; and for a complex type, its 2 parts. Numbers of 4 bits are packed two to a
    byte, low nibble first.
    """

    f64 = "f64", _floating(11, 52), "float64", "fp64 double"
    f32 = "f32", _floating(8, 23), "float32", "fp32 float single"
    tf32 = "tf32", _floating(8, 23, precision=10), "float32", "tfloat32 tensorfloat32 xf32 xfloat32"
    f16 = "f16", _floating(5, 10), "float16", "fp16 half"
    bf16 = "bf16", _floating(8, 7), "bfloat16", "bfp16 bhalf"
    e4m3 = (
        "e4m3",
        Format(8, 4, 7, 3, 448.0, Specials.fn),
        "float8_e4m3fn",
        "e4m3fn fp8e4m3 fp8e4m3fn f8e4m3 f8e4m3fn fe4m3 floate4m3",
    )
    e5m2 = "e5m2", _floating(5, 2), "float8_e5m2", "fp8e5m2 f8e5m2 fe5m2 floate5m2"
    e4m3fnuz = (
        "e4m3fnuz",
        Format(8, 4, 8, 3, 240.0, Specials.fnuz),
        "float8_e4m3fnuz",
        "fp8e4m3fnuz f8e4m3fnuz",
    )
    e5m2fnuz = (
        "e5m2fnuz",
        Format(8, 5, 16, 2, 57344.0, Specials.fnuz),
        "float8_e5m2fnuz",
        "fp8e5m2fnuz f8e5m2fnuz",
    )
    e2m1 = (
        "e2m1",
        Format(4, 2, 1, 1, 6.0, Specials.none),
        "float4_e2m1fn",
        "fp4 f4 e2m1fn fp4e2m1 f4e2m1 f4e2m1fn fe2m1 floate2m1 float4e2m1fnx2",
    )
    e8m0 = (
        "e8m0",
        Format(8, 8, 127, 0, 2.0**127, Specials.fn, is_signed=False),
        "float8_e8m0fnu",
        "ue8m0 e8m0fnu fp8e8m0 f8e8m0 f8e8m0fnu floatue8m0",
    )
    i32 = "i32", _integer(32), "int32", "s32 int"
    i8 = "i8", _integer(8), "int8", "s8"
    u8 = "u8", _integer(8, is_signed=False), "uint8", "uchar"
    i4 = "i4", _integer(4), "int4", "s4"
    u4 = "u4", _integer(4, is_signed=False), "uint4", "uint4b"
    cf32 = "cf32", _floating(8, 23), "float32", "complex64 c64 cfloat", 2
    cf64 = "cf64", _floating(11, 52), "float64", "complex128 c128 cdouble", 2

    def __new__(cls, name: str, *entry: Any) -> Self:
        dtype = str.__new__(cls, name)
        dtype._value_ = name
        return dtype

    def __init__(self, name: str, *entry: Any) -> None:
        #: The format of the value, or of each part of a complex one.
        self.number: Format = entry[0]
        self.numpy_name: str = entry[1]
        self.spellings: list[str] = entry[2].split()
        self.parts: int = entry[3] if entry[3:] else 1
        self.bits: int = self.number.width * self.parts

    @property
    def array_name(self) -> str:
        """NumPy's name for the dtype of an array of these."""
        if self.bits < 8:
            return "uint8"
        return f"complex{self.bits}" if self.parts == 2 else self.numpy_name


class Layout(StrEnum):
    """How a matrix lies in memory. The last three are broadcasts of m, n and 1 values, for ds."""

    row = "row"
    col = "col"
    per_row = "per_row"
    per_col = "per_col"
    scalar = "scalar"


def _plain(word: object) -> str:
    return "".join(filter(str.isalnum, str(word).lower().strip().removesuffix("_t")))


#: Where two dtypes have one NumPy name, it means the first.
_DTYPES = {
    _plain(word): dtype for dtype in reversed(DType) for word in (dtype, dtype.numpy_name, *dtype.spellings)
}
_LAYOUTS = {_plain(layout): layout for layout in Layout} | {
    "rowmajor": Layout.row,
    "column": Layout.col,
    "colmajor": Layout.col,
    "columnmajor": Layout.col,
    "percolumn": Layout.per_col,
}


def parse_dtype(word: object) -> DType:
    if (dtype := parse_scale_dtype(word)) is DType.e8m0:
        raise Invalid('e8m0 is only for scales, as in `quantized: {a: {scale: "e8m0:row", block: [1, 32]}}`')
    return dtype


def parse_scale_dtype(word: object) -> DType:
    plain = _plain(word)
    if plain in ("fp8", "f8", "bf8"):
        raise Invalid(f"dtype {word!r} is ambiguous; write e4m3, e5m2, e4m3fnuz or e5m2fnuz")
    if plain not in _DTYPES:
        # The name that is spelt most nearly alike, as f64 is for f6, is seldom the dtype that was meant.
        raise Invalid(unknown("dtype", word, map(str, DType), guess=False))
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
def parse_operand(text: str, read_dtype: Callable[[object], DType] = parse_dtype) -> Operand:
    dtype, colon, layout = text.partition(":")
    if not colon:
        raise Invalid(f"{text!r} has no layout; write dtype:layout, such as f16:row")
    return Operand(read_dtype(dtype.strip()), parse_layout(layout.strip()))
