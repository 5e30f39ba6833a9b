"""The declarations that Python generates for the device checker's C++."""

import ctypes
from typing import Annotated

import pytest
from msgspec import Struct

import muster
from muster.builds.compiled import compile_cached
from muster.model import epilogues
from muster_sweep.checks import device_interface
from muster_sweep.checks.c_structs import I32, U64, Packed, PackedArray, array_of, declarations, pack
from muster_sweep.checks.checker import Repeat
from muster_sweep.checks.device_checker import checker_source

TARGETS = {"host": "host", "cuda": "sm_90", "hip": "gfx942"}


def compiler(backend):
    return muster.Manifest().plugins.backends[backend].compiler(TARGETS[backend])


class Inner(Struct):
    narrow: I32
    real: float


class Outer(Struct):
    repeat: Repeat
    one: Packed[Inner]
    several: Annotated[PackedArray[Inner], 3]
    wide: U64
    is_set: bool
    last: I32


def test_cpp_reads_each_field_by_the_name_that_python_filled(tmp_path):
    members = [
        "repeat == kCompare",
        "one.real",
        "several[1].narrow",
        "several[2].real",
        "wide",
        "is_set",
        "last",
    ]
    lines = [
        "typedef long long i64; typedef unsigned long long u64;",
        "#define OFFSET_OF __builtin_offsetof",
        *declarations({"A_HALF": 0.5}, [Repeat, Inner, Outer]),
        'extern "C" void read_all(const Outer *outer, double *out) { *out++ = kAHalf;',
        *(f"*out++ = outer->{member};" for member in members),
        "}",
    ]
    (tmp_path / "reader.cpp").write_text("\n".join(lines))
    library = ctypes.CDLL(compile_cached(muster.Source(str(tmp_path / "reader.cpp")), compiler("host")))
    several = array_of([pack(Inner(1, 2)), pack(Inner(-3, 4))])
    outer = Outer(Repeat.compare, pack(Inner(5, 6.5)), several, wide=2**63, is_set=True, last=-7)
    library.read_all(pack(outer), out := (ctypes.c_double * 8)())
    assert list(out) == [0.5, 1, 6.5, -3, 0, 2**63, 1, -7]


@pytest.mark.slow
@pytest.mark.parametrize("backend", TARGETS)
def test_a_member_that_is_not_where_python_puts_it_stops_the_build(backend):
    source = checker_source()
    assert compile_cached(source, compiler(backend)).stat().st_size
    ((macro, header),) = source.defines
    swapped = header.replace("double low; double high;", "double high; double low;")
    with pytest.raises(muster.BuildError, match=r"static.assert"):
        compile_cached(muster.Source(source.path, ((macro, swapped),)), compiler(backend))


def test_every_instruction_of_an_epilogue_has_an_opcode():
    calls = " + ".join(f"{name}(acc)" for name in epilogues._UNARY)
    program = epilogues.program(f"{calls} - min(-acc, 1) / 2 if acc < 0 else acc")
    expected = {name for name, _ in program} - {"load"} | {"acc", "input", "scalar", "result", "keep"}
    assert set(device_interface.Opcode.__members__) == expected
