"""The conversions that the kernels do in software, against NumPy's and ml_dtypes's."""

import ctypes
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import muster
from muster.builds.building import compile_cached

FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
}

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in cast")


@pytest.fixture
def convert(manifest):
    def run(values, source, target, dtype, count=None):
        file = muster.Source(
            str(Path(__file__).with_name("conversions.cpp")), (("FROM", source), ("TO", target))
        )
        library = ctypes.CDLL(compile_cached(file, manifest.devices.backend_for("host").compiler("host")))
        result = np.empty(count or len(values), dtype)
        library.convert_all(values.ctypes, result.ctypes, ctypes.c_int64(len(result)))
        return result

    return run


def assert_same_floats(actual, expected):
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("name", FLOATS)
def test_every_bit_pattern_widens_exactly(convert, name):
    size = np.dtype(FLOATS[name]).itemsize
    patterns = np.arange(256**size, dtype=f"u{size}")
    assert_same_floats(convert(patterns, name, "f32", np.float32), patterns.view(FLOATS[name]))


@pytest.mark.parametrize("name", ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"])
def test_f16_holds_every_8_bit_float(convert, name):
    patterns = np.arange(256, dtype=np.uint8)
    assert_same_floats(convert(patterns, name, "f16", np.float16), patterns.view(FLOATS[name]))


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_narrowing_rounds_to_nearest_even_at_and_beside_every_tie(convert, name):
    ties = np.arange(2**20, dtype=np.uint32) << 12
    values = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
    assert_same_floats(convert(values, "f32", name, FLOATS[name]), values.astype(FLOATS[name]))


def test_i4_is_signed_and_has_its_low_nibble_first(convert):
    packed = np.array([0x87, 0x0F, 0x21], np.uint8)
    assert convert(packed, "i4", "i8", np.int8, count=6).tolist() == [7, -8, -1, 0, 1, 2]


def test_every_e8m0_and_e2m1_widens_exactly(convert):
    patterns = np.arange(256, dtype=np.uint8)
    assert_same_floats(convert(patterns, "e8m0", "f32", np.float32), patterns.view(ml_dtypes.float8_e8m0fnu))
    nibbles = np.stack([patterns & 15, patterns >> 4], -1).ravel()
    widened = convert(patterns, "e2m1", "f32", np.float32, count=512)
    assert_same_floats(widened, nibbles.view(ml_dtypes.float4_e2m1fn))


def test_floats_round_to_even_integers_and_wrap(convert):
    values = np.array([0.5, 1.5, -2.5, 127.4, 128, -129, 1000], np.float32)
    assert convert(values, "f32", "i8", np.int8).tolist() == [0, 2, -2, 127, -128, 127, -24]
