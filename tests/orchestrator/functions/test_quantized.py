"""`check` on quantised, packed, prepared and broadcast operands."""

import pytest

from muster import Problem
from muster_sweep import check

pytestmark = pytest.mark.slow
F32 = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick", "target": "host"}
BY_COLUMN = {"b": "i8:col", "quantized": {"b": {"scale": "f32:row", "zero": "i8:row", "block": ["k", 1]}}}
TRANSPOSED = {"buffers": {"rows": "4 * n * k"}}


def on_rows(a, rows, n):
    return a @ rows.view(a.dtype).reshape(n, -1).T


@pytest.fixture(params=["numpy", "torch", "jax"])
def keys(request):
    pytest.importorskip(request.param, reason=f"needs {request.param}, which ci/run installs")
    few = {"problems": [Problem(m=3, n=5, k=6)], "level": "default"} if request.param == "jax" else {}
    return F32 | {"arrays": request.param} | few


def test_scales_and_zero_points_follow_the_other_inputs(keys):
    def linear(x, w, scale, zero):
        one = abs(scale) ** 0
        return x @ ((w * one - zero * one) * scale)

    assert check(linear, **keys | BY_COLUMN).verdict == "passed"
    with pytest.raises(AssertionError, match="wrong"):
        check(lambda x, w, scale, zero: x @ (w * scale), **keys | BY_COLUMN)


def test_prepare_may_be_a_function_that_returns_the_buffer(keys):
    assert check(on_rows, prepare=lambda b: b.T, **keys | TRANSPOSED).verdict == "passed"


def test_a_packed_input_has_an_axis_for_each_factor_and_a_broadcast_none_for_the_batch():
    def gemm(a, b, batch, n, k):
        return a @ b.transpose(1, 3, 0, 2).reshape(-1, len(b) * 8)[:k, :n]

    packed = {"packing": {"b": "(k1 k2:4) (n1 n2:8) -> n1 k1 n2 k2"}, "broadcast": ["b"]}
    assert check(gemm, arrays="numpy", **F32 | packed).verdict == "passed"


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda b: b.T.astype("f2"), "it returned 2 bytes, but rows has 4"),
        (lambda b: None, "it must take one of rows, or return numpy arrays"),
        (lambda b, rows: None, "a buffer that `prepare` does not fill"),
    ],
)
def test_a_prepare_that_does_not_fill_its_buffer_is_named(prepare, message):
    with pytest.raises(AssertionError, match=message):
        check(on_rows, prepare=prepare, arrays="numpy", **F32 | TRANSPOSED)


def test_a_narrow_row_sum_fails_although_only_the_other_factor_is_quantised():
    def with_row_sums_in(dtype):
        def gemm(a, b, scale_b, zero_b):
            sums = a.sum(1, dtype=dtype, keepdims=True).astype("f8")
            return ((a.astype("f8") @ b - sums * zero_b) * scale_b).astype("f4")

        return gemm

    keys = {
        "arrays": "numpy",
        "a": "i8:row",
        "b": "u8:col",
        "out": "f32:row",
        "acc": "f32",
        "work_limit": 5000,
    }
    keys["quantized"] = {"b": {"scale": "f32:row", "zero": "u8:row", "block": ["k", 1]}}
    assert check(with_row_sums_in("i4"), **keys).verdict == "passed"
    with pytest.raises(AssertionError, match="wrong"):
        check(with_row_sums_in("i2"), **keys)


def test_a_failure_says_that_two_constant_zero_points_must_not_be_factored_out_in_f32():
    def factored(a, b, scale_a, scale_b):
        x, w = a.astype("f4"), b.astype("f4")
        return (x @ w - 128 * x.sum(1, keepdims=True) - 128 * w.sum(0) + 128**2 * len(w)) * scale_a * scale_b

    def subtracted(a, b, scale_a, scale_b):
        return (a.astype("f4") - 128) @ (b.astype("f4") - 128) * scale_a * scale_b

    blocks = {"a": [1, "k"], "b": ["k", 1]}
    keys = {"arrays": "numpy", "a": "u8:row", "b": "u8:col", "out": "f32:row"}
    keys["problems"] = [Problem(m=8, n=8, k=4099)]
    keys["quantized"] = {name: {"scale": "f32:row", "zero": 128, "block": blocks[name]} for name in "ab"}
    assert check(subtracted, **keys).verdict == "passed"
    with pytest.raises(AssertionError, match="If it factors a constant zero point out"):
        check(factored, **keys)
