import numpy as np
import pytest

from muster import DType, MusterError, define
from muster.model.dtypes import parse_operand
from muster_sweep.checks import values
from support.commands import gemm


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("FP16:Row", "f16:row"),
        ("half : column", "f16:col"),
        ("bfloat16_t:ColumnMajor", "bf16:col"),
        ("float8_e4m3fn:per-row", "e4m3:per_row"),
        ("int4:row_major", "i4:row"),
        ("uint8_t:row", "u8:row"),
        ("complex64:scalar", "cf32:scalar"),
    ],
)
def test_common_spellings_are_accepted(text, canonical):
    assert str(parse_operand(text)) == canonical


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("fp8:row", "ambiguous"),
        ("bf61:row", "choose from bf16, "),
        ("f16", "no layout"),
        ("f16:rwo", "'row'"),
    ],
)
def test_a_bad_operand_names_its_cause(text, cause):
    with pytest.raises(MusterError, match=cause):
        parse_operand(text)


@pytest.mark.parametrize(
    "keys",
    [
        {"a": "u8:row", "b": "i8:col", "acc": "u8"},
        {"scalars": "u8"},
        {"numerics": {"partial": "u8"}},
        {"numerics": {"epilogue_dtype": "u8"}},
    ],
)
def test_an_unsigned_dtype_is_refused_for_values_that_can_be_negative(keys):
    with pytest.raises(MusterError, match="u8 is unsigned"):
        define(**gemm(**keys))


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.bits <= 16])
def test_a_format_matches_ml_dtypes_on_every_finite_pattern(dtype):
    bits = np.arange(2**dtype.bits).astype(values.unsigned(dtype))
    decoded = values.from_bits(dtype, bits)
    finite = np.isfinite(decoded)
    least = 2.0**-127 if dtype is DType.e8m0 else dtype.number.min  # It has no zero.
    assert (decoded[finite].min(), decoded[finite].max()) == (least, dtype.number.max)
    finite &= (decoded != 0) | (bits == 0)  # Negative zero is never encoded.
    assert [dtype.number.encode(value) for value in decoded[finite].tolist()] == bits[finite].tolist()
