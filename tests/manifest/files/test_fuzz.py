"""Any input gives a result or a MusterError. FUZZ_EXAMPLES=20000 makes a longer run."""

import contextlib
import copy
import json
import os
import struct

import pytest
import yaml
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from manifest.binaries import containers
from muster import Manifest, MusterError, Problem, Source, why_unsupported
from muster.binaries import describing, read_members
from muster.binaries.library import read_library
from muster.catalogue.suites import read_suite
from muster.cli import starter
from muster.files.known import KnownFailures, read_known
from muster.files.shapes import read_shapes
from muster.model import epilogues
from muster.model.expressions import MAX_BITS, Scope
from muster.model.operations import BUILT_IN
from muster.packs.records import record
from support.commands import ROOT, gemm

pytestmark = pytest.mark.slow

fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)))

ATOMS = ["m", "n", "x", "acc", "0", "1", "2", "-1", "255", "0.5", "1e308", "2**255", "'t'", "true", "(1, 2)"]
OPERATORS = [*"+-*/%&|^<", "//", "**", "<<", ">>", "==", "and", "or", "in", "if m else", ","]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds(
            "{}({})".format, st.sampled_from(["-", "~", "not", "int", "ceil", "abs", "imag", "relu"]), inner
        )
        | st.builds("{}({}, {})".format, st.sampled_from(["cdiv", "round_up", "min"]), inner, inner)
    ),
    max_leaves=8,
)
WORDS = [
    "",
    "{tm}",
    "{dt}",
    "{nope}",
    "f16:row",
    "i4:col",
    "cf32",
    "ptr a",
    "pad 3",
    "tensormap a, box(1), dtype()",
    "x{tm}",
    "8:64:8",
    "4x4x4",
    "d0",
    "out",
]
WORDS += [
    "name",
    "tm",
    "m",
    "module",
    "source",
    "2030-01-31",
    "[",
    "(f16",
    "\0",
    "\ud800",
    "²",
    "٣",
    "callee",
]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.sampled_from([-1, 0, 1, 3, 64, 2**64, 10**400])
    | st.sampled_from(WORDS)
    | EXPRESSIONS
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=2),
    max_leaves=4,
)

KERNEL = {
    "module": {"source": "k.cpp", "defines": {"T": "{tm}"}},
    "symbol": "k",
    "args": ["ptr a", "i32 x", "pad 4", "tensormap a, box(tm, 8)"],
}
KERNEL |= {
    "grid": "cdiv(m, tm), 1",
    "block": [32],
    "shared": 0,
    "cluster": 1,
    "cooperative": False,
    "when": "m > 1",
}
LIBRARY = {"library": "k.so", "symbol": "f", "supports": "s", "workspace_size": "w", "args": ["f32 alpha"]}
ENTRY = {
    "name": "g_{tm}_{dt}",
    "matrix": {"tm": [8, 16], "types": [{"dt": "f16"}, {"dt": "bf16"}]},
    "exclude": ["tm == 8 and dt == 'f16'"],
    "let": {"x": "tm * n"},
    "a": "{dt}:row",
    "ds": ["f32:row"],
    "epilogue": "alpha * acc + d0",
    "tile": "tm, 8, 8",
    "stages": 2,
    "requires": ["k % 2 == 0"],
    "align": {"a": 32},
    "alias": {"out": "d0"},
    "scalars": "f32",
    "split": "none",
    "workspace": "4 * m",
    "zeroed": ["workspace"],
    "deterministic": True,
    "numerics": {"partial": "f16", "acc_bits": 13, "function_error": 0.001, "rounding": "nearest"},
    "launch": [KERNEL, LIBRARY, {"instance": "callee", "with": {"k": 2}}],
}
PACK = {
    "muster": 1,
    "name": "p",
    "defaults": gemm("callee"),
    "instances": [gemm("callee", launch=[LIBRARY], let={"y": 2}), ENTRY],
}
TEST = {
    "types": ["f16, f16, f32, f16, row, col, row"],
    "sizes": [[1, 2, 3], "4x4x4", {"m": 8}],
    "batch": "1:3",
}
SUITE = {
    "muster": 1,
    "op": "gemm",
    "epilogue": "identity",
    "alpha": [1, 0.5],
    "packs": ["p.yaml"],
    "tests": [TEST],
}
FAILURE = {
    "name": ["g*"],
    "pack": "p",
    "target": "sm_90",
    "verdict": ["hung"],
    "reason": "r",
    "expires": "2030-01-31",
}


def use_pack(path):
    instances = list(Manifest.load([path]))
    for instance in instances:
        why_unsupported(instance, Problem(8, 8, 8))
    return json.dumps(list(map(record, instances)), ensure_ascii=False).encode()


READERS = {
    "pack": (PACK, use_pack),
    "suite": (SUITE, lambda path: read_suite(path, BUILT_IN)),
    "known": (
        {"muster": 1, "failures": [FAILURE]},
        lambda path: KnownFailures(read_known(path)).matching("p", "g", "sm_90"),
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def places(node):
    """Every list or mapping inside a document, with each of its keys."""
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def edited(data, edits):
    for at, removed, added in edits:
        at %= len(data) + 1
        data = data[:at] + added + data[at + removed :]
    return data


def read_or_name_the_file(read, path, content):
    path.write_bytes(content.encode(errors="surrogatepass") if isinstance(content, str) else content)
    try:
        return read(path)
    except MusterError as error:
        assert str(path) in str(error)


@fuzz
@given(EXPRESSIONS, EXPRESSIONS)
def test_expressions(text, definition):
    with contextlib.suppress(MusterError):
        value = Scope((("x", definition),)).evaluate(text, {"m": 70, "n": 2**40})
        assert isinstance(value, float | complex | str) or value.bit_length() <= MAX_BITS
    with contextlib.suppress(MusterError):
        canonical = epilogues.canonical(text, (("x", definition),))
        assert epilogues.canonical(canonical) == canonical


@pytest.mark.parametrize("kind", READERS)
def test_the_samples_are_sound(folder, kind):
    document, read = READERS[kind]
    assert read_or_name_the_file(read, folder / "sample.json", json.dumps(document))


@pytest.mark.parametrize("kind", READERS)
@fuzz
@given(changes=st.lists(st.tuples(st.integers(0, 999), VALUES), min_size=1, max_size=2))
def test_documents_with_other_values(folder, kind, changes):
    document, read = READERS[kind]
    document = copy.deepcopy(document)
    for at, value in changes:
        found = list(places(document))
        node, key = found[at % len(found)]
        node[key] = copy.deepcopy(value)
    # A long list of instances is read by another path than a short one.
    short, long = (
        read_or_name_the_file(read, folder / "v.json", json.dumps(document, indent=i)) for i in (None, 16)
    )
    assert short == long or kind == "known"  # Its entries know their lines.


PIECES = st.sampled_from(
    [*"\n\r\t :,-[]{}\"'#&*!|>?%\\1.;xe", "&a ", "*a", "<<: ", "---\n", "!!set ", "\x85", "\0", ""]
)
TEXT_EDITS = st.lists(st.tuples(st.integers(0, 19999), st.integers(0, 6), PIECES), min_size=1, max_size=4)


@pytest.mark.parametrize("kind", READERS)
@fuzz
@given(edits=TEXT_EDITS, as_json=st.booleans())
def test_documents_with_other_text(folder, kind, edits, as_json):
    document, read = READERS[kind]
    text = json.dumps(document, indent=8) if as_json else yaml.dump(document, Dumper=yaml.CSafeDumper)
    read_or_name_the_file(read, folder / ("text.json" if as_json else "text.yaml"), edited(text, edits))


@fuzz
@given(
    st.sampled_from(
        [
            'Title\nname,m,n,k,alpha,B\nqkv,"4,096",8:24:8,1e3,1+i2,2\n',
            "m;n;k;beta\n4.096;8;any;0,5\n",
            "# m n k\n1 2 3\n",
            '8x8x8\ncutlass_profiler --m=8,16 --n=1:9:4 --k=3 --beta=0.5,"{}"\n',
        ]
    ),
    TEXT_EDITS,
)
def test_shape_files(folder, text, edits):
    for problem in read_or_name_the_file(read_shapes, folder / "shapes.csv", edited(text, edits)) or ():
        assert all(value >= 1 for name, value in problem.given().items() if name not in ("alpha", "beta"))


@pytest.fixture(scope="module")
def binaries(folder):
    devices, code = Manifest().devices, {}
    for target, source in [
        ("sm_90", "manifest/binaries"),
        ("gfx942", "manifest/binaries"),
        ("host", "support"),
    ]:
        compiler = devices.backend_for(target).compiler(target)
        compiler.compile(Source(str(ROOT / "tests" / source / "kernels.cpp")), folder / target)
        code[target] = (folder / target).read_bytes()
    bundle = containers.bundle({"gfx942": code["gfx942"]})
    packed = b"CCOB" + struct.pack("<HHI8x", 1, 1, len(bundle)) + zstandard.compress(bundle)
    fatbins = [containers.fatbin({"sm_90": code["sm_90"]}, method) for method in (None, "lz4", "zstd")]
    return [*code.values(), bundle, packed, *fatbins]


def inspect(path):
    members = read_members(path)
    return [
        render(path, members) for render in (describing.as_text, describing.as_json, starter.starter_pack)
    ]


#: Headers and tables lie near a file's two ends.
OFFSETS = st.integers(0, 127) | st.integers(-3000, 4000) | st.integers(0, 1 << 20)
BYTES = st.binary(min_size=1, max_size=4) | st.sampled_from([bytes(8), b"\xff" * 8, b"\xff\xff\xff\x7f"])


@fuzz
@given(st.integers(0, 7), st.lists(st.tuples(OFFSETS, BYTES), max_size=8), st.none() | OFFSETS)
def test_binaries(folder, binaries, which, edits, end):
    data = edited(binaries[which], [(at, len(added), added) for at, added in edits])[:end]
    for read in (inspect, read_library):
        read_or_name_the_file(read, folder / "binary", data)
