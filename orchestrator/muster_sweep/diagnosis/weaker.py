"""Contracts a little weaker than a declared one, to tell a lack of precision from other faults."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from muster import DType
from muster.model.numerics import default_function_error
from muster_sweep.cases.contract import DataContract

_WORSE = "Its precision is worse than it declares"


def weaker_contracts(contract: DataContract) -> Iterator[tuple[DataContract, str]]:
    """Each contract, the mildest first, with what it would mean if the instance met it."""
    numerics, computation = contract.numerics, contract.computation

    def declaring(meaning: str = _WORSE, **changes: Any) -> tuple[DataContract, str]:
        keys = ", ".join(f"{key}: {str(value).lower()}" for key, value in changes.items())
        if dtype := changes.get("epilogue_dtype"):
            changes["function_error"] = max(numerics.function_error, default_function_error(dtype))
        weaker = replace(contract, numerics=replace(numerics, **changes))
        return weaker, f"{meaning}: this problem passes with `numerics: {{{keys}}}`."

    other = "saturate" if numerics.overflow == "wrap" else "wrap"
    yield declaring("It overflows otherwise than it declares", overflow=other)
    yield declaring(rounding="toward_zero")
    for error in (2e-5, 1e-3):
        if error > numerics.function_error:
            yield declaring(function_error=error)
    if f32_factors := [factor for factor in computation.factors if factor.dtype is DType.f32]:
        tensors = tuple(replace(t, dtype=DType.tf32) if t in f32_factors else t for t in computation.tensors)
        weaker = replace(contract, computation=replace(computation, tensors=tensors))
        yield weaker, f"{_WORSE}: this problem passes with tf32 inputs."
    for dtype in (DType.f32, DType.f16, DType.bf16):
        bits = dtype.number.precision
        narrows_sums = bits < min(numerics.partial.number.precision, numerics.acc_bits)
        narrows_epilogue = bits < numerics.epilogue_dtype.number.precision
        if dtype is DType.f16 and numerics.acc_bits > 13 and computation.factors[0].dtype.bits == 8:
            yield declaring(acc_bits=13)
        if narrows_epilogue and computation.epilogue != "identity":
            yield declaring(epilogue_dtype=dtype)
        if narrows_sums:
            yield declaring(partial=dtype)
        if narrows_sums and narrows_epilogue:
            yield declaring(partial=dtype, epilogue_dtype=dtype)
