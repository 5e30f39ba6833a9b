"""GPU code inside shared objects."""

import json
import struct
import subprocess

import pytest
import zstandard

from manifest.binaries import containers
from support.commands import gemm, write_pack
from support.programs import need


def kernels_in(cli, path):
    status, out, err = cli("inspect", path, "--format", "json")
    assert status == 0, err
    members = json.loads(out)["members"]
    return [(m["target"], m["kernels"] and sorted(k["symbol"] for k in m["kernels"])) for m in members]


def lint(cli, library, target):
    entry = gemm(target=target, launch=[{"library": str(library), "symbol": "run"}])
    return cli("lint", write_pack(library.parent, entry))[:2]


@pytest.fixture
def embedding(tmp_path, shared_object):
    def embedding(section, *containers, flags=()):
        (data := tmp_path / "section").write_bytes(b"".join(c + bytes(-len(c) % 4096) for c in containers))
        assembly = f'.pushsection {section},"a"\n.incbin "{data}"\n.popsection'
        return shared_object("libk.so", f"__asm__({json.dumps(assembly)}); void run(void) {{}}", *flags)

    return embedding


@pytest.mark.slow
def test_a_library_that_nvcc_built(cli, tmp_path):
    (tmp_path / "k.cu").write_text('extern "C" __global__ void first(float *) {}\nextern "C" void run() {}')
    flags = ["-shared", "-Xcompiler=-fPIC", "--cudart=none", "-gencode=arch=compute_90,code=sm_90"]
    subprocess.run([*need("nvcc"), *flags, "k.cu", "-o", "k.so"], cwd=tmp_path, check=True)
    found = kernels_in(cli, library := tmp_path / "k.so")
    assert [member for member in found if member[1]] == [("sm_90", ["first"])]
    assert lint(cli, library, "sm_90") == lint(cli, library, "sm_90a") == (0, "1 instance: 1 sound\n")
    status, out = lint(cli, library, "sm_80")
    assert status == 1 and "embeds sm_90 code, which does not load on sm_80" in out


def test_plain_and_compressed_bundles_one_after_another(cli, compiled, embedding):
    code = compiled("gfx942")
    plain = containers.bundle({"gfx942": code.read_bytes() + b"CCOB\2\0\1\0__CLANG_OFFLOAD_BUNDLE__"})
    packed = zstandard.compress(plain)
    compressed = b"CCOB" + struct.pack("<HHII8x", 2, 1, 24 + len(packed), len(plain)) + packed
    library = embedding(".hip_fatbin", plain, compressed, plain)
    assert kernels_in(cli, library) == kernels_in(cli, code) * 3
    assert [lint(cli, library, target)[0] for target in ("gfx942", "gfx90a", "sm_90", "host")] == [0, 1, 1, 0]


def test_a_library_may_leave_its_kernels_to_another(cli, embedding, shared_object):
    other = shared_object("libother.so", "int x;")
    fatbins = [containers.fatbin({target: b"x"}) for target in ("compute_120", "compute_90")]
    library = embedding(".nv_fatbin", *fatbins, flags=["-Wl,--no-as-needed", other])
    assert lint(cli, library, "sm_100") == (0, "1 instance: 1 sound\n")
    status, out = lint(cli, library, "sm_80")
    assert status == 0 and out.startswith("not checked") and "libother.so" in out


def test_no_code_damaged_code_and_a_starter_pack(cli, embedding, shared_object):
    assert "holds no GPU code" in cli("inspect", plain := shared_object("plain.so", "void run(void) {}"))[1]
    assert lint(cli, plain, "sm_90")[0] == 0
    assert "`library` step" in cli("inspect", plain, "--format", "pack")[2]
    for section, data in {
        ".nv_fatbin": containers.fatbin({"sm_90": bytes(9000)})[:100],
        ".hip_fatbin": containers.bundle({"gfx942": bytes(9000)})[:100],
    }.items():
        status, _, err = cli("inspect", embedding(section, data))
        assert status == 2 and "truncated or damaged" in err
