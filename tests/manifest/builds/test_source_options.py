"""A source's include folders, flags and libraries, and a `library` that is a soname."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from muster import BuildError, Compiler, Manifest, MusterError, Source
from muster.binaries import read_members
from muster.builds.building import build_all
from muster.builds.compiled import compile_cached
from muster.launch.fingerprints import fingerprint
from muster.packs.records import pack_entry
from support.commands import gemm, write_pack
from support.programs import need


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_CACHE_DIR", str(tmp_path / "cache"))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def compile_helper(path, value):
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)
    command = ["cc", "-fPIC", "-c" if path.suffix == ".o" else "-shared", "-xc", "-", "-o", path]
    subprocess.run(command, input=f"int helper(void) {{ return {value}; }}", text=True, check=True)


def loaded(folder, binary, kind="library", **keys):
    manifest = Manifest.load(write_pack(folder, gemm(launch=[{kind: binary, "symbol": "helper"}], **keys)))
    return manifest, next(iter(manifest))


def built(*arguments, **keys):
    manifest, instance = loaded(*arguments, **keys)
    (result,) = build_all([instance], manifest.devices)
    if isinstance(result, MusterError):
        raise result
    return result.launch[0].binary


USER = '#include <tens.h>\nextern "C" int helper();\nextern "C" int f() { return ONES + TENS + helper(); }\n'


def test_the_cache_follows_flags_include_folders_and_linked_files(tmp_path):
    write(tmp_path / "f.cpp", USER)
    write(tmp_path / "second" / "tens.h", "#define TENS 10\n")
    compile_helper(tmp_path / "lib" / "helper.o", 100)
    source = {"source": "f.cpp", "includes": ["first", "second"], "libraries": "lib/helper.o"}

    def value(flags):
        return ctypes.CDLL(built(tmp_path, source | {"flags": flags})).f()

    assert value("-O0 -DONES=1") == 111
    assert value(["-O0", "-DONES=2"]) == 112
    write(tmp_path / "first" / "tens.h", "#define TENS 20\n")
    assert value("-O0 -DONES=2") == 122
    compile_helper(tmp_path / "lib" / "helper.o", 200)
    assert value("-O0 -DONES=2") == 222


@pytest.mark.parametrize(
    ("target", "linking"),
    [
        ("host", {"libraries": "lib/libhelp1.so"}),
        ("host", {"libraries": "help2", "flags": "-L lib"}),
        pytest.param("sm_90", {"libraries": "lib/libhelp3.so", "flags": "-O0"}, marks=pytest.mark.slow),
    ],
)
def test_a_shared_library_is_found_where_it_was_linked(tmp_path, target, linking):
    if target != "host":
        need("nvcc")
    write(tmp_path / "f.cpp", USER)
    write(tmp_path / "include" / "tens.h", "#define TENS 10\n")
    compile_helper(tmp_path / "lib" / f"libhelp{linking['libraries'].removesuffix('.so')[-1]}.so", 300)
    source = {"source": "f.cpp", "defines": {"ONES": 1}, "includes": "include"} | linking
    assert ctypes.CDLL(built(tmp_path, source, target=target)).f() == 311


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_gpu_modules_take_include_folders_and_flags_but_no_libraries(tmp_path, target):
    write(tmp_path / "k.cpp", '#include <k.h>\nextern "C" __attribute__((global)) void NAME(TYPE x) {}\n')
    write(tmp_path / "include" / "k.h", "static_assert(__cplusplus > 201703);\n#define TYPE double\n")
    source = {"source": "k.cpp", "includes": "include", "flags": "-std=c++20 -DNAME=named"}
    (member,) = read_members(Path(built(tmp_path, source, "module", target=target)))
    assert [parameter.size for parameter in member.read().kernels["named"]] == [8]
    with pytest.raises(BuildError, match="cannot link `libraries`"):
        built(tmp_path, source | {"libraries": "m"}, "module", target=target)


def test_a_compiler_that_would_ignore_options_is_not_given_them(tmp_path):
    class Plain(Compiler):
        identity, suffix = "plain", ".so"

        def compile(self, source, output):
            output.write_text("")

    write(tmp_path / "k.cpp", "")
    with pytest.raises(BuildError, match="takes no `includes`"):
        compile_cached(Source(str(tmp_path / "k.cpp"), flags=("-O0",)), Plain())


def test_an_id_follows_options_but_not_the_checkouts_path(tmp_path):
    here, there = tmp_path / "here", tmp_path / "deeper" / "there"
    write(here / "f.cpp", USER)
    write(here / "one" / "tens.h", "1")
    write(here / "two" / "tens.h", "2")
    shutil.copytree(here, there)
    source = {"source": "f.cpp", "includes": "one", "flags": "-Llib -isystem x '-DA=b c'", "libraries": "x.a"}
    instance = loaded(here, source)[1]
    assert instance.id == loaded(there, source)[1].id
    assert loaded(there, pack_entry(instance)["launch"][0]["library"])[1].launch == instance.launch
    changes = [{}, {"includes": "two"}, {"flags": "-O0"}, {"libraries": "m"}]
    assert len({loaded(here, source | change)[1].id for change in changes}) == 4


def test_a_soname_follows_the_file_that_the_loader_finds_even_in_a_cached_pack(tmp_path, monkeypatch):
    step = {"library": "libhelper.so.1", "symbol": "helper"}
    pack = write_pack(tmp_path, gemm("k{i}", matrix={"i": list(range(30))}, launch=[step]))
    fingerprints = set()
    for number, folder in enumerate([tmp_path / "old", tmp_path / "new", tmp_path]):
        compile_helper(folder / "libhelper.so.1", number)
        if folder != tmp_path:
            monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
        instance = Manifest.load(pack).get("k7")
        assert instance.binaries() == [str(folder / "libhelper.so.1")]
        fingerprints.add(fingerprint(instance))
    assert len(fingerprints) == 3


def test_only_a_bare_name_is_looked_up(tmp_path):
    assert ctypes.CDLL(loaded(tmp_path, "libm.so.6")[1].launch[0].binary).cos
    for name in ("./libm.so.6", "libnowhere.so.6"):
        assert loaded(tmp_path, name)[1].binaries() == [str(tmp_path / name)]
