import struct

import pytest

import muster
from muster import MusterError, Parameter
from muster.binaries import read_metadata
from muster.model import arguments
from muster.model.steps import Argument

SOURCE = """
struct Inner { double x; int y; };
extern "C" __attribute__((global)) void kernel(char flag, float *out, int n, Inner inner, short last) {
  *out = flag + n + inner.x + inner.y + last;
}
"""
PARAMETERS = (Parameter(0, 1), Parameter(8, 8), Parameter(16, 4), Parameter(24, 16), Parameter(40, 2))


def layout(text, parameters=None):
    return arguments.layout([Argument(*item.split()) for item in text.split(", ")], parameters)


def test_without_metadata_arguments_lie_as_a_c_struct():
    packed = layout("i8 a, ptr b, i32 c, pad 8, cf32 d").pack(1, 2, 3, 4, 5)
    assert packed == struct.pack("<b7xQi8xff4x", 1, 2, 3, 4, 5)


@pytest.mark.parametrize(
    "text",
    [
        "i8 a, ptr b, i32 c, f64 x, i32 y, pad 4, i16 z",
        "i8 a, pad 7, ptr b, i32 c, f64 x, i32 y, pad 4, i16 z",
    ],
)
def test_with_metadata_arguments_fill_each_parameter(text):
    assert layout(text, PARAMETERS).pack(1, 2, 3, 4, 5, 6) == struct.pack("<b7xQi4xdi4xh", 1, 2, 3, 4, 5, 6)


def test_a_structs_tail_padding_need_not_be_spelt_out():
    assert layout("i8 a, ptr b, i32 c, f64 x, i32 y, i16 z", PARAMETERS).pack(
        1, 2, 3, 4, 5, 6
    ) == struct.pack("<b7xQi4xdi4xh", 1, 2, 3, 4, 5, 6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ptr a, i64 m, i64 n", r"argument 2 \(i64 m\) does not fit parameter 2 of 4 bytes"),
        ("ptr a, i32 m, i32 n", r"argument 3 \(i32 n\) does not fit parameter 3 of 8 bytes"),
        ("ptr a, i32 m", "no argument left for parameter 3"),
        ("ptr a, i32 m, i64 n, ptr 0", "no parameter is left for the argument `ptr 0`"),
    ],
)
def test_arguments_that_contradict_the_metadata_are_named(text, cause):
    with pytest.raises(MusterError, match=cause):
        layout(text, [Parameter(0, 8), Parameter(8, 4), Parameter(16, 8)])


def test_a_missing_last_argument_is_not_blamed_on_a_struct():
    with pytest.raises(MusterError, match="no argument left for parameter 5"):
        layout("i8 a, ptr b, i32 c, f64 x, i32 y", PARAMETERS)


@pytest.fixture(params=["sm_80", "sm_120", "gfx942"])
def binary(request, tmp_path):
    (tmp_path / "kernel.cpp").write_text(SOURCE)
    compiler = muster.Manifest().devices.backend_for(request.param).compiler(request.param)
    compiler.compile(muster.Source(str(tmp_path / "kernel.cpp")), tmp_path / "kernel.bin")
    return request.param, tmp_path / "kernel.bin"


def test_layouts_are_read_from_cubins_and_hsacos(binary):
    target, path = binary
    metadata = read_metadata(path)
    assert (metadata.target, metadata.kernels) == (target, {"kernel": PARAMETERS})


def test_a_truncated_binary_gets_a_clear_error(binary):
    _, path = binary
    data = path.read_bytes()
    for size in (0, 3, 40, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:size])
        with pytest.raises(MusterError, match=r"truncated|not an ELF"):
            read_metadata(path)
