"""How precisely an instance claims to compute, and the defaults of that."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Struct

from muster.errors import Invalid
from muster.model.dtypes import DType, parse_dtype
from muster.model.keys import Form, Key

#: The default `function_error`, in units in the last place of the epilogue's dtype.
FUNCTION_ULPS = 8


class Numerics(Struct, frozen=True):
    """How precisely an instance claims to compute. Sums may always truncate, in any order."""

    partial: Annotated[
        DType,
        Key(
            Form.sum_dtype,
            "The narrowest dtype that a partial sum passes through.",
            default=lambda given: given.signature.acc,
        ),
    ]
    acc_bits: Annotated[
        int,
        Key(
            Form.count,
            "Fraction bits kept in sums.",
            default=lambda given: given.signature.acc.number.precision,
            choices=lambda signature: range(1, signature.acc.number.precision + 1),
        ),
    ]
    epilogue_dtype: Annotated[
        DType,
        Key(
            Form.signed_dtype,
            "The dtype in which the epilogue is computed.",
            default=lambda given: default_scalars(given.signature.acc),
        ),
    ]
    function_error: Annotated[
        float,
        Key(
            Form.relative_error,
            "The relative error of exp, tanh and the like.",
            default=lambda given: default_function_error(given.epilogue_dtype),
        ),
    ]
    rounding: Annotated[
        str, Key(Form.choice, "How the output is rounded.", choices=("nearest", "toward_zero"))
    ] = "nearest"
    overflow: Annotated[
        str, Key(Form.choice, "What becomes of an output that is too large.", choices=("wrap", "saturate"))
    ] = "wrap"
    flush: Annotated[bool, Key(Form.boolean, "Whether subnormals may become zero.")] = False
    operand_dtype: Annotated[
        DType | None,
        Key(Form.float_dtype, "The narrowest dtype that a's and b's values pass through before the product."),
    ] = None
    sum_dtype: Annotated[
        DType | None,
        Key(Form.float_dtype, "The dtype to which a finished sum is rounded before the epilogue."),
    ] = None
    finite_only: Annotated[bool, Key(Form.boolean, "Whether inputs may hold no NaN or infinity.")] = False


def default_scalars(acc: DType) -> DType:
    """The default dtype of alpha and beta, and of the epilogue."""
    return acc if acc.bits > DType.f32.bits else DType.f32


def default_function_error(epilogue_dtype: DType) -> float:
    return FUNCTION_ULPS * 2.0**-epilogue_dtype.number.precision


def check_accumulator(acc: DType, factors: Sequence[DType]) -> None:
    """Raises Invalid if a dtype cannot hold the sums of the factors' products."""
    if acc.number.is_integer and not all(dtype.number.is_integer for dtype in factors):
        raise Invalid(f"{acc} cannot accumulate floating-point inputs", "acc")
    if not acc.number.is_signed and any(dtype.number.is_signed for dtype in factors):
        raise Invalid(f"{acc} is unsigned, so it cannot accumulate signed inputs", "acc")


def parse_float_dtype(word: object) -> DType:
    dtype = parse_dtype(word)
    if dtype.number.is_integer or dtype.parts == 2:
        raise Invalid(f"expected a real floating-point dtype, such as f16, not {dtype}")
    return dtype


def parse_signed_dtype(word: object) -> DType:
    """A dtype for scalars, for the epilogue, or for the partial sums of a signed accumulator."""
    dtype = parse_dtype(word)
    if not dtype.number.is_signed:
        raise Invalid(f"{dtype} is unsigned, but these values can be negative; write a signed dtype")
    return dtype
