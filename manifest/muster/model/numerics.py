"""How precisely an instance claims to compute, and the defaults of that."""

from msgspec import Struct

from muster.model.dtypes import DType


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
    """This is the epilogue's default dtype too."""
    return acc if acc.bits > DType.f32.bits else DType.f32


def default_numerics(acc: DType) -> Numerics:
    epilogue_dtype = default_scalars(acc)
    return Numerics(acc, acc.number.precision, epilogue_dtype, default_function_error(epilogue_dtype))


def default_function_error(epilogue_dtype: DType) -> float:
    return FUNCTION_ULPS * 2.0**-epilogue_dtype.number.precision
