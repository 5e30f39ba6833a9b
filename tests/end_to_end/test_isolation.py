"""An instance's verdict depends on that instance alone."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest

import muster
from muster_sweep.execution.isolation import compatible_groups
from support import modules
from support.commands import KERNELS, Swept, gemm, kernel, write_pack

pytestmark = pytest.mark.slow

NEIGHBOURS = {"source": str(KERNELS.with_name("neighbours.cpp"))}
QUICK = ("--level", "quick", "-j", 1)


def prebuilt(name, path, **keys):
    return gemm(name, launch=[kernel(module=str(path))], **keys)


def neighbour(symbol, name=None, **keys):
    return gemm(name or symbol, launch=[kernel(symbol, module=NEIGHBOURS)], **keys)


def crowd(*entries):
    """Enough good instances after these that all share a batch."""
    return (*entries, neighbour("good", "good{i}", matrix={"i": list(range(11))}))


def failures(run):
    return {name: verdict for name, verdict in run.verdicts.items() if verdict != "passed"}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """For each way of sharing, a good module and a bad one."""
    found = {}
    for way in modules.WAYS_OF_SHARING:
        folder = tmp_path_factory.mktemp(way.__name__)
        found[way.__name__] = way(folder / "good", modules.GOOD), way(folder / "bad", modules.BAD)
    return found


@pytest.mark.parametrize("order", [1, -1])
def test_a_module_never_runs_its_neighbours_code(tmp_path, pairs, order):
    entries = [prebuilt(f"{path.parent.name}_{way}", path) for way in pairs for path in pairs[way][::order]]
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *entries), *QUICK)
    assert failures(run) == {f"bad_{way}": "wrong" for way in pairs}, run.text


@pytest.mark.parametrize(
    "variable",
    [
        "static decltype(&right) dot;",
        "static thread_local decltype(&right) dot;",
        "static decltype(&right) &dot = *new decltype(&right)();",
    ],
)
def test_instances_of_one_module_share_no_variable(tmp_path, variable):
    text = (
        f"static float right(const float *a, const float *b, int k) {{ {modules.GOOD} }}"
        "static float wrong(const float *, const float *, int) { return 0; }"
        f"{variable} {modules.GEMM}"
        'extern "C" void good(const P *p) { if (!dot) dot = right; gemm(p); }'
        'extern "C" void bad(const P *p) { if (!dot) dot = wrong; gemm(p); }'
    )
    path = str(modules.build(tmp_path / "k.so", text, "-s"))
    entries = (gemm(symbol, launch=[kernel(symbol, module=path)]) for symbol in ("good", "bad"))
    pack = write_pack(tmp_path, *crowd(*entries))
    assert failures(Swept(tmp_path, "--pack", pack, *QUICK)) == {"bad": "wrong"}


def test_a_stripped_module_whose_variables_never_change_needs_one_executor(tmp_path):
    log = tmp_path / "pids"
    text = (
        f"#include <stdio.h>\n#include <unistd.h>\nstatic volatile float one = 1;"
        f"static float dot(const float *a, const float *b, int k) {{ {modules.GOOD} }} {modules.GEMM}"
        f'extern "C" void logs(const P *p) {{ FILE *f = fopen("{log}", "a");'
        'fprintf(f, "%d ", getpid() * int(one)); fclose(f); gemm(p); }'
    )
    path = str(modules.build(tmp_path / "k.so", text, "-s"))
    entry = gemm("k{i}", matrix={"i": list(range(12))}, launch=[kernel("logs", module=path)])
    assert not failures(Swept(tmp_path, "--pack", write_pack(tmp_path, entry), *QUICK))
    assert len(set(log.read_text().split())) == 1


def test_modules_that_share_nothing_share_an_executor(tmp_path, pairs):
    copies = [modules.plain(tmp_path / name, modules.GOOD) for name in "ab"]
    shared = [pairs["with_own_library"][0]] * 2 + [pairs["with_inline_constant"][0]]
    instances = [muster.define(**prebuilt(f"k{i}", path)) for i, path in enumerate(copies + shared)]
    assert compatible_groups(instances) == [[0, 1, 2, 3, 4]]
    log = tmp_path / "pids"
    Swept(tmp_path, "--pack", write_pack(tmp_path, *crowd()), *QUICK, env={"PID_LOG": str(log)})
    assert len(set(log.read_text().split())) == 1


def dot_by(caller):
    return caller(np.ones((1, 8), "f4"), np.ones((8, 1), "f4"), out=np.empty((1, 1), "f4"))[0, 0]


def test_callers_in_one_process_each_run_their_own_code(tmp_path, pairs):
    entries = [prebuilt(f"{way}_{path.parent.name}", path) for way in pairs for path in pairs[way]]
    script = (
        "import sys, muster, numpy as np\n"
        "callers = list(map(muster.Caller, muster.Manifest.load(packs=sys.argv[1:])))\n"
        "a, out = np.ones((1, 8), 'f4'), np.empty((1, 1), 'f4')\n"
        "print(*(int(call(a, a.T, out=out)[0, 0]) for call in callers))"
    )
    command = [sys.executable, "-c", script, write_pack(tmp_path, *entries)]
    assert subprocess.run(command, capture_output=True, text=True).stdout.split() == ["8", "0"] * len(pairs)


def test_a_caller_runs_a_module_as_it_is_now(tmp_path):
    before = muster.Caller(muster.define(**prebuilt("k", modules.plain(tmp_path, modules.GOOD))))
    assert dot_by(before) == 8
    after = muster.Caller(muster.define(**prebuilt("k", modules.plain(tmp_path, modules.BAD))))
    assert (dot_by(after), dot_by(before)) == (0, 8)


def test_a_caller_is_not_given_what_the_program_has_loaded_for_all(tmp_path):
    name = "dot_of_the_whole_process"
    text = f"#define dot {name}\nfloat dot(const float *a, const float *b, int k) {{ %s }}"
    ctypes.CDLL(modules.build(tmp_path / "global.so", text % modules.BAD), ctypes.RTLD_GLOBAL)
    path = modules.build(tmp_path / "k.so", text % modules.GOOD + modules.GEMM)
    assert dot_by(muster.Caller(muster.define(**prebuilt("k", path)))) == 8


def test_a_gpu_library_that_would_run_anothers_code_is_refused(pairs):
    script = (
        "import sys; from muster.launch.shared_objects import VendorLibrary\n"
        "for path in sys.argv[1:]: VendorLibrary(path)"
    )
    for way, cause in (
        ("with_own_library", "already loaded in place of"),
        ("with_inline_static", "C++ static"),
    ):
        result = subprocess.run([sys.executable, "-c", script, *pairs[way]], capture_output=True, text=True)
        assert "bad/k.so would not run its own code" in result.stderr and cause in result.stderr


@pytest.mark.parametrize(
    ("symbol", "verdict", "words"),
    [
        ("writes_late", "nondeterministic", "a thread that it left running wrote to out"),
        ("overruns_allocation", "crashed", ""),
    ],
)
def test_what_is_left_behind_is_laid_on_its_author(tmp_path, symbol, verdict, words):
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *crowd(neighbour(symbol))), *QUICK)
    assert (failures(run), run.report["errors"]) == ({symbol: verdict}, []), run.text
    assert words in run.text


def test_a_thread_that_does_no_harm_is_no_failure(tmp_path):
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *crowd(neighbour("leaves_idle_thread"))), *QUICK)
    assert {(result["verdict"], result["cases"]) for result in run.results.values()} == {("passed", 7)}


@pytest.mark.parametrize("keys", [{}, {"align": 8}], ids=["same batch", "earlier batch"])
def test_a_failure_that_comes_only_after_one_neighbour_is_that_neighbours(tmp_path, keys):
    entries = crowd(neighbour("sets_mode", **keys), neighbour("dies_in_that_mode"))
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *entries), *QUICK)
    assert failures(run) == {"sets_mode": "crashed"}, run.text
    assert "dies_in_that_mode, which passes alone, fails after it" in run.text
    assert run.results["dies_in_that_mode"]["cases"] == 7


def test_a_race_that_does_not_recur_is_still_its_own(tmp_path):
    (once := tmp_path / "once").touch()
    pack = write_pack(tmp_path, *crowd(neighbour("good"), neighbour("wrong_once")))
    run = Swept(tmp_path, "--pack", pack, *QUICK, env={"ONCE": str(once)})
    assert failures(run) == {"wrong_once": "nondeterministic"}, run.text


def test_an_error_left_in_a_gpu_runtime_is_laid_on_the_library_that_left_it(tmp_path):
    runtime = modules.build(
        tmp_path / "libcudart.so.13",
        'static int last; extern "C" { void fail() { last = 1; }'
        "int cudaGetLastError() { int error = last; last = 0; return error; }"
        'const char *cudaGetErrorName(int) { return "cudaErrorInvalidValue"; } }',
    )
    parameters = "(float *a, float *b, float *out, int m, int n, int k) { P p{a, b, out, m, n, k}; gemm(&p);"
    text = (
        f"static float dot(const float *a, const float *b, int k) {{ {modules.GOOD} }}{modules.GEMM}"
        'extern "C" { void fail(); int cudaGetLastError();'
        f"int leaves{parameters} fail(); return 0; }} int asks{parameters} return cudaGetLastError(); }} }}"
    )
    step = {"library": str(modules.build(tmp_path / "k.so", text, runtime)), "args": kernel()["args"]}
    entries = (gemm(symbol, launch=[step | {"symbol": symbol}]) for symbol in ("leaves", "asks"))
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *entries), *QUICK)
    assert failures(run) == {"leaves": "crashed"}, run.text
    assert "leaves left cudaErrorInvalidValue behind" in run.text


def test_only_a_first_call_may_outlast_the_timeout(tmp_path):
    pack = write_pack(tmp_path, neighbour("starts_slowly"), neighbour("is_always_slow"))
    run = Swept(tmp_path, "--pack", pack, "--level", "quick", "--timeout", 0.8, "--m", 2, "--n", 2, "--k", 2)
    assert failures(run) == {"is_always_slow": "hung"}, run.text


def test_a_crash_shows_its_own_output_and_no_earlier_one(tmp_path):
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *(gemm(name, "asserts") for name in "ab")), *QUICK)
    for result in run.results.values():
        assert result["findings"][0]["message"].endswith("output was: tile \x1b[31mindex out of range")
