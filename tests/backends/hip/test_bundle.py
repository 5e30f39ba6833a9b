import struct
from pathlib import Path

import pytest

import muster
from muster.binaries import bundle, parse_metadata

MEMBERS = {"gfx942:sramecc+:xnack-": b"first" * 50, "gfx1201": b"second", "gfx11-generic": b"third"}
FORMS = [(None, ""), *((version, method) for version in (1, 2, 3) for method in ("zlib", "zstd"))]


@pytest.mark.parametrize(("version", "method"), FORMS)
def test_every_form_gives_the_same_members(make_bundle, version, method):
    path = make_bundle(MEMBERS, version, method)
    assert bundle.is_bundle(path.read_bytes())
    assert bundle.read_bundle(path) == MEMBERS


@pytest.mark.parametrize(("version", "method"), FORMS)
def test_a_bundle_that_is_cut_anywhere_is_refused_or_whole(make_bundle, version, method):
    path = make_bundle(MEMBERS, version, method)
    data, refusals = path.read_bytes(), 0
    for length in range(len(data)):
        try:
            # Only the end of zlib's stream can be spared.
            assert bundle.parse(data[:length], str(path)) == MEMBERS
        except muster.MusterError as error:
            refusals += str(path) in str(error)
    assert refusals >= len(data) - 5


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"CCOB" + struct.pack("<HHQQ8x", 3, 1, 40, 1 << 40), "the limit is"),
        (b"CCOB" + struct.pack("<HH", 9, 1), "version 9"),
        (b"CCOB" + struct.pack("<HHQQ8x", 3, 1, 40, 100) + b"rubbish!", "not a readable"),
        (b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", 1 << 60) + bytes(1000), "damaged"),
    ],
)
def test_a_bad_header_is_named(tmp_path, data, cause):
    (tmp_path / "bad.co").write_bytes(data)
    with pytest.raises(muster.MusterError, match=cause):
        bundle.read_bundle(tmp_path / "bad.co")


@pytest.mark.parametrize("target", ["gfx942", "gfx942:sramecc+:xnack-", "gfx90a:xnack+", "gfx1201"])
def test_a_code_object_whose_note_names_no_target_has_it_in_its_header(compile_for, target):
    data = Path(compile_for(target, "small.hip")).read_bytes()
    assert b"amdhsa.target" in data
    assert parse_metadata(data.replace(b"amdhsa.target", b"amdhsa.unused"), "").target == target
