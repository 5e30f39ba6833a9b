"""The build cache never serves a binary that its sources would no longer give."""

import ctypes
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import muster
from muster.builds.compiled import compile_cached, find_cached
from muster.builds.dependencies import Snapshot
from muster.builds.toolchains import linked_files
from muster_host.compiler import HostCompiler

BODY = 'extern "C" int value() { return VALUE; }\n'
ON_DEVICE = 'extern "C" __attribute__((global)) void kernel(int *out) { *out = VALUE; }\n'


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CXX", raising=False)
    return tmp_path / "cache"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def define(path, number):
    return write(path, f"#define VALUE {number}\n")


def source_in(folder, text='#include "a.h"\n' + BODY, **defines):
    return muster.Source(str(write(folder / "k.cpp", text)), tuple(defines.items()))


def value(source):
    return ctypes.CDLL(compile_cached(source, HostCompiler())).value()


def cached(source, compiler=None):
    return find_cached(source, compiler or HostCompiler(), Snapshot())


def compiler_for(kind):
    target = {"nvrtc": "sm_80", "nvcc": "sm_80", "hip": "gfx942"}.get(kind, kind)
    compiler = muster.Manifest().devices.backend_for(target).compiler(target)
    return compiler.for_libraries() if kind == "nvcc" else compiler


@pytest.mark.parametrize("kind", ["host", "hip", "nvrtc", "nvcc"])
def test_every_compiler_reports_headers_however_they_are_named(tmp_path, kind):
    root = tmp_path / os.fsdecode(b"caf\xe9 #1")
    names = ("first.h", "macro.h", "sub/angle.h", "sub/inner.h", "../above.h")
    headers = [write(root / "real/src" / name, f"// {name}\n") for name in names]
    write(
        headers[2], "#define TEXT(x) #x\n#include TEXT(inner.h)\n#include <late.h>\n#include TEXT(late.h)\n"
    )
    headers.append(define(root / "real/src/late.h", 1))
    (root / "src").symlink_to("real/src")
    text = '\ufeff#include "first.h"\n#include IMPL\n#include <sub/angle.h>\n#include "../above.h"\n'
    source = source_in(root / "src", text + (BODY if kind == "host" else ON_DEVICE), IMPL='"macro.h"')
    compiler = compiler_for(kind)
    built = compile_cached(source, compiler)
    for header in headers:
        original = header.read_text()
        header.write_text(original + "\n")
        assert not cached(source, compiler), header.name
        header.write_text(original)
        assert cached(source, compiler) == built
    define(root / "src/sub/late.h", 2)
    assert not cached(source, compiler)


@pytest.mark.parametrize("variable", ["CXX", "CPATH", "CPLUS_INCLUDE_PATH"])
def test_the_include_path_counts_with_its_folders_that_do_not_exist_yet(tmp_path, monkeypatch, variable):
    def search(*names):
        folders = [str(tmp_path / name) for name in names]
        monkeypatch.setenv(
            variable, " -I".join(["c++", *folders]) if variable == "CXX" else ":".join(folders)
        )

    source = source_in(tmp_path / "src")
    define(tmp_path / "late/a.h", 1)
    search("early", "late")
    assert value(source) == 1
    define(tmp_path / "early/a.h", 2)
    assert value(source) == 2
    search("late", "early")
    assert value(source) == 1
    define(tmp_path / "src/a.h", 3)
    assert value(source) == 3


def test_the_flags_that_nvcc_takes_from_the_environment_count(monkeypatch):
    def compiler(flags):
        monkeypatch.setenv("NVCC_APPEND_FLAGS", flags)
        return compiler_for("nvcc")

    one, other, fast = compiler("-I/one"), compiler("-I/other"), compiler("-I/one --use_fast_math")
    assert one.identity == other.identity != fast.identity
    assert one.search_paths != other.search_paths


def test_a_header_that_is_only_tested_for_counts(tmp_path):
    text = "#if __has_include(FAST)\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n"
    source = source_in(tmp_path / "src", text + BODY, FAST="<fast.h>")
    assert value(source) == 1
    write(tmp_path / "src/fast.h", "")
    assert value(source) == 2


@pytest.mark.parametrize("flags", ["n.o", "-u number -Learly -L. -ln", "-pipe n.cpp", "@options"])
def test_what_the_flags_link_in_counts(tmp_path, monkeypatch, flags):
    def provide(number, archive="libn.a"):
        define(tmp_path / "n.h", number)
        write(tmp_path / "n.cpp", '#include "n.h"\nextern "C" int number() { return VALUE; }\n')
        subprocess.run(f"c++ -fPIC -c n.cpp && ar rcs {archive} n.o", shell=True, check=True)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CXX", f"c++ {flags}")
    write(tmp_path / "options", "n.o")
    source = source_in(tmp_path / "src", 'extern "C" int number();\n#define VALUE number()\n' + BODY)
    for number in (1, 2):
        provide(number)
        assert value(source) == number
    if "-L" in flags:
        (tmp_path / "early").mkdir()
        provide(3, "early/libn.a")
        assert value(source) == 3


def test_a_library_counts_though_the_linker_has_no_trace(tmp_path, monkeypatch):
    script = '#!/bin/sh\ncase "$*" in *-Wl,-t*) exit 1;; esac\nexec c++ "$@"\n'
    write(tmp_path / "wrapper", script).chmod(0o755)
    monkeypatch.setenv("CXX", f"{tmp_path}/wrapper -L{tmp_path} -ln")
    archive, source = write(tmp_path / "libn.a", "!<arch>\n"), source_in(tmp_path / "src", BODY, VALUE="1")
    assert value(source) == 1
    assert cached(source)
    archive.write_text("changed")
    assert not cached(source)


@pytest.mark.parametrize("line", ["{}", "{}(n.o)", "({})n.o", "-ln ({})"])
def test_every_linker_s_trace_is_read(tmp_path, line):
    archive = str(write(tmp_path / "libn.a", ""))
    assert linked_files("ld: mode elf_x86_64\n" + line.format(archive), "/scratch") == [archive]


def test_a_file_that_the_assembler_includes_counts(tmp_path):
    data = write(tmp_path / "data", "A")
    text = f'asm(".data\\nbyte: .incbin \\"{data}\\"\\n.text");\nextern char byte;\n#define VALUE byte\n'
    source = source_in(tmp_path / "src", text + BODY)
    assert value(source) == ord("A")
    data.write_text("B")
    assert value(source) == ord("B")


def test_a_precompiled_header_counts(tmp_path):
    source = source_in(tmp_path / "src")
    for number in (1, 2):
        flags = ["-std=c++17", "-O2", "-fPIC", "-fno-strict-aliasing", "-fno-math-errno"]
        subprocess.run(["c++", *flags, define(tmp_path / "src/a.h", number)], check=True)
        assert value(source) == number


def test_a_wrapper_script_counts(tmp_path, monkeypatch):
    source = source_in(tmp_path / "src", BODY)
    monkeypatch.setenv("CXX", str(tmp_path / "wrapper"))
    for number in (1, 2):
        write(tmp_path / "wrapper", f'#!/bin/sh\nexec c++ -DVALUE={number} "$@"\n').chmod(0o755)
        assert value(source) == number


class Interrupted(HostCompiler):
    """Files are edited just after the compiler has read them."""

    def __init__(self, edits):
        super().__init__()
        self.edits = iter(edits)

    def compile(self, source, output):
        dependencies = super().compile(source, output)
        next(self.edits, lambda: None)()
        return dependencies


@pytest.mark.parametrize("edited", ["include/a.h", "src/a.h", "src/k.cpp", "folder"])
def test_an_edit_during_a_compile_is_not_taken_for_what_was_compiled(tmp_path, monkeypatch, edited):
    def edit():
        if edited == "folder":
            (tmp_path / "include").rename(tmp_path / "old")
            (tmp_path / "new").rename(tmp_path / "include")
        else:
            path = write(tmp_path / edited, "#define VALUE 2\n" + BODY * edited.endswith("cpp"))
            os.utime(path, (0, 0))

    monkeypatch.setenv("CPATH", str(tmp_path / "include"))
    define(tmp_path / "include/a.h", 1)
    define(tmp_path / "new/a.h", 2)
    source = source_in(tmp_path / "src")
    assert ctypes.CDLL(compile_cached(source, Interrupted([edit]))).value() == 2
    assert value(source) == 2


def test_a_file_that_never_stops_changing_is_named(tmp_path):
    header = define(tmp_path / "src/a.h", 1)
    with pytest.raises(muster.BuildError, match=r"a\.h changed"):
        compile_cached(source_in(tmp_path / "src"), Interrupted([header.touch] * 9))


def test_a_name_holds_no_path_and_a_copied_cache_serves_another_checkout(tmp_path, monkeypatch, cache):
    define(tmp_path / "one/a.h", 1)
    built = compile_cached(
        source_in(tmp_path / "one", '#include <cstdint>\n#include "a.h"\n' + BODY), HostCompiler()
    )
    moved = muster.Source(str((tmp_path / "one").rename(tmp_path / "two") / "k.cpp"))
    monkeypatch.setenv("MUSTER_CACHE_DIR", str(shutil.copytree(cache, tmp_path / "copy")))
    assert cached(moved) == tmp_path / "copy/build" / built.name
    names = set()
    for checkout in ("three", "four"):
        define(tmp_path / checkout / "include/a.h", 1)
        monkeypatch.setenv("CXX", f"c++ -I{tmp_path / checkout}/include")
        monkeypatch.setenv("MUSTER_CACHE_DIR", str(tmp_path / checkout / "cache"))
        names.add(compile_cached(source_in(tmp_path / checkout), HostCompiler()).name)
    assert len(names) == 1


def test_a_header_that_a_flag_finds_in_one_checkout_is_not_looked_for_in_another(tmp_path, monkeypatch):
    monkeypatch.setenv("CPATH", str(tmp_path / "one/include"))
    for checkout in ("one", "two"):
        define(tmp_path / checkout / "include/a.h", 1)
    assert value(source_in(tmp_path / "one")) == 1
    define(tmp_path / "one/include/a.h", 2)
    assert value(source_in(tmp_path / "two")) == 2


class Stranger(muster.Compiler):
    """It reports no dependencies."""

    identity, suffix, calls = "stranger", ".txt", 0

    def compile(self, source, output):
        self.calls += 1
        output.write_text(Path(source.path).with_name("a.h").read_text())


def test_a_compiler_that_reports_nothing_compiles_once_for_each_state_of_the_headers(tmp_path):
    source, compiler = source_in(tmp_path / "src", "#include IMPL\n", IMPL="<a.h>"), Stranger()
    for number in (1, 2, 1):
        header = define(tmp_path / "src/a.h", number)
        with ThreadPoolExecutor(4) as pool:
            (built,) = set(pool.map(lambda _: compile_cached(source, compiler), range(4)))
        assert built.read_text() == header.read_text()
    assert compiler.calls == 2


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data[:-1] + bytes([data[-1] ^ 1])],
    ids=["emptied", "truncated", "flipped"],
)
@pytest.mark.parametrize("pattern", ["*.txt", "*.sha256", "records/" + "?" * 24])
def test_a_damaged_entry_is_made_again(tmp_path, cache, pattern, damage):
    header, source = define(tmp_path / "src/a.h", 1), source_in(tmp_path / "src")
    built = compile_cached(source, Stranger())
    (file,) = (cache / "build").glob(pattern)
    file.write_bytes(damage(file.read_bytes()))
    assert not cached(source, Stranger())
    assert compile_cached(source, Stranger()) == cached(source, Stranger()) == built
    assert built.read_text() == header.read_text()


def test_modules_in_one_process_share_no_static_and_call_their_own_functions(tmp_path):
    text = "inline int &kept() { static int n = N; return n; }\nint own() { return N; }\n"
    text += "#define VALUE 10 * kept()++ + own()\n" + BODY
    modules = [compile_cached(source_in(tmp_path / "src", text, N=n), HostCompiler()) for n in "12"]
    script = "import ctypes, sys; print(*(ctypes.CDLL(m, ctypes.RTLD_GLOBAL).value() for m in sys.argv[1:]))"
    assert subprocess.check_output([sys.executable, "-c", script, *modules]).split() == [b"11", b"22"]
