"""How precisely an instance claims to compute, and the defaults of that."""

from collections.abc import Sequence

from msgspec import Struct

from muster.errors import Invalid
from muster.model.dtypes import DType, parse_dtype


class Numerics(Struct, frozen=True):
    """How precisely an instance claims to compute. Sums may always truncate, in any order."""

    partial: DType
    acc_bits: int
    epilogue_dtype: DType
    function_error: float
    rounding: str = "nearest"
    overflow: str = "wrap"
    flush: bool = False


#: The default `function_error`, in units in the last place of the epilogue's dtype.
FUNCTION_ULPS = 8


def default_scalars(acc: DType) -> DType:
    """The default dtype of alpha and beta, and of the epilogue."""
    return acc if acc.bits > DType.f32.bits else DType.f32


def default_numerics(acc: DType) -> Numerics:
    epilogue_dtype = default_scalars(acc)
    return Numerics(acc, acc.number.precision, epilogue_dtype, default_function_error(epilogue_dtype))


def default_function_error(epilogue_dtype: DType) -> float:
    return FUNCTION_ULPS * 2.0**-epilogue_dtype.number.precision


def check_accumulator(acc: DType, factors: Sequence[DType]) -> None:
    """Raises Invalid if a dtype cannot hold the sums of the factors' products."""
    if acc.number.is_integer and not all(dtype.number.is_integer for dtype in factors):
        raise Invalid(f"{acc} cannot accumulate floating-point inputs", "acc")
    if not acc.number.is_signed and any(dtype.number.is_signed for dtype in factors):
        raise Invalid(f"{acc} is unsigned, so it cannot accumulate signed inputs", "acc")


def parse_signed_dtype(word: object) -> DType:
    """A dtype for scalars, for the epilogue, or for the partial sums of a signed accumulator."""
    dtype = parse_dtype(word)
    if not dtype.number.is_signed:
        raise Invalid(f"{dtype} is unsigned, but these values can be negative; write a signed dtype")
    return dtype
