"""What `muster select` asks of a winner. Times are made up, so that none depends on the machine's load."""

import json
import random
import subprocess

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

import muster as api
from muster.calling.selection_file import read_selection
from muster_sweep.timing.noise import is_in_doubt
from support.commands import gemm, muster, write_pack

pytestmark = pytest.mark.slow

SIZES = ("--m", 8, "--n", 8, "--k", 8)
KERNELS = """
#include <cstdio>
#include <cstdlib>
struct P { const float *a, *b; float *out; int m, n, k; };
extern "C" float scale();
static void multiply(const P *p, int depth) {
  for (int i = 0; i < p->m; i++) for (int j = 0; j < p->n; j++) {
    float sum = 0;
    for (int t = 0; t < depth; t++) sum += p->a[i * p->k + t] * p->b[j * p->k + t];
    p->out[i * p->n + j] = sum * scale();
  }
}
extern "C" void good(const P *p) { multiply(p, p->k); }
extern "C" void no_tail(const P *p) { multiply(p, p->k / 4 * 4); }
extern "C" void swaps(const P *p) { rename(getenv("SWAP_FROM"), getenv("SWAP_TO")); good(p); }
"""
ARGS = ["ptr a", "ptr b", "ptr out", "i32 m", "i32 n", "i32 k"]


def build_library(path, scale):
    command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", path]
    subprocess.run(command, input=f'extern "C" float scale() {{ return {scale}; }}', text=True, check=True)


@pytest.fixture
def pack(tmp_path):
    """Writes a pack of kernels that link to `library`, whose name no other test's has."""
    build_library(library := tmp_path / f"lib{tmp_path.name}.so", 1)
    link = [f"-L{tmp_path}", f"-l{tmp_path.name}", "-Wl,-rpath,$ORIGIN"]
    command = ["c++", "-O1", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "k.so", *link]
    subprocess.run(command, input=KERNELS, text=True, check=True)

    def pack(*symbols):
        entries = (gemm(s, launch=[{"module": "k.so", "symbol": s, "args": ARGS}]) for s in symbols)
        return write_pack(tmp_path, *entries)

    pack.library = library
    return pack


def retime(bench, **samples):
    """Give a run's one ranking these samples, in this order."""
    path, (ranking,) = bench.folder / "bench.jsonl", bench.run.rankings
    entries = [replace(bench.entries()[name], samples=own, is_final=True) for name, own in samples.items()]
    lines = [line for line in path.read_bytes().splitlines() if json.loads(line)["type"] != "ranking"]
    lines.insert(-1, msgspec.json.encode(replace(ranking, entries=entries)))
    path.write_bytes(b"\n".join([*lines, b""]))


def test_a_winner_that_is_wrong_on_other_shapes_gives_way_to_the_next_best(tmp_path, benched, pack):
    bench = benched(tmp_path, "--pack", pack("good", "no_tail"), *SIZES)
    assert bench.status == 0
    retime(bench, no_tail=[1.0] * 9, good=[1.1] * 9)
    result = muster("select", bench.folder, cwd=tmp_path)
    assert "test/no_tail is passed over: its verdict is wrong in a default sweep" in result.stderr
    assert [winner.name for winner in read_selection(tmp_path / "selection.json").winners] == ["good"]


def test_a_winner_is_swept_at_its_own_split_k(tmp_path, benched):
    sizes = ("--m", 8, "--n", 8, "--k", 404, "--split-k", 101)  # No derived case has that split_k.
    bench = benched(tmp_path, *sizes, split={"best_split": 101, "fault": "tail_of_101"})
    result = muster("select", bench.folder, cwd=tmp_path, env=bench.env)
    assert (bench.status, result.returncode) == (0, 5)
    assert "wrong in a default sweep at split_k=101" in result.stderr


def test_times_too_noisy_to_rank_are_refused_until_a_quiet_run_replaces_them(tmp_path, benched):
    noisy, quiet = (benched(tmp_path, *SIZES, first={"cost": 550}, second={"cost": 500}) for _ in range(2))
    retime(noisy, first=[1e-6, 9e-6, 2e-6, 8e-6, 4e-6], second=[9e-6, 1e-6, 8e-6, 2e-6, 5e-6])

    def select(*arguments):
        result = muster("select", *arguments, cwd=tmp_path, env=noisy.env)
        path = tmp_path / "selection.json"
        return result.returncode, path.exists() and read_selection(path).winners[0].name, result.stderr

    status, winner, message = select(noisy.folder)
    assert (status, winner, "first and second are too noisy to rank" in message) == (1, False, True)
    assert select(noisy.folder, quiet.folder)[:2] == (0, "second")
    assert select(noisy.folder, "--accept-noise")[:2] == (0, "first")


def test_only_noise_that_could_hide_a_much_faster_instance_is_doubt():
    def noisy(median, width, seed):
        draw = random.Random(seed).uniform
        return [median * draw(1 - width, 1 + width) for _ in range(61)]

    heat = [1 + turn / 61 for turn in range(61)]
    assert is_in_doubt(noisy(1, 0.5, 0), noisy(1.05, 0.5, 1))
    assert not is_in_doubt(noisy(1, 0.5, 0), noisy(3, 0.5, 1))
    assert not is_in_doubt(noisy(1, 0.1, 0), noisy(1, 0.1, 1))
    assert not is_in_doubt(heat, [1.01 * each for each in heat])
    assert not is_in_doubt([1, 1, 50], [1.1, 1.1, 1.1])


def test_a_changed_library_invalidates_a_run_and_its_selection(tmp_path, benched, pack):
    bench = benched(tmp_path, "--pack", pack("good"), *SIZES)
    assert muster("select", bench.folder, cwd=tmp_path).returncode == 0
    live = api.Selection(path := tmp_path / "selection.json")
    build_library(pack.library, 2)

    a, out = np.ones((8, 8), "f4"), np.zeros((8, 8), "f4")
    with pytest.raises(api.LoadError, match="a library that it links to, has changed"):
        live(a, a.T, out=out)
    with pytest.warns(UserWarning), pytest.raises(api.MusterError, match="test/good links to has changed"):
        api.Selection(path)
    assert muster("select", "--check", path).returncode == 1
    result = muster("select", bench.folder, cwd=tmp_path)
    assert (result.returncode, "a library that it links to, has changed" in result.stderr) == (5, True)

    build_library(pack.library, 1)
    assert (live(a, a.T, out=out) == 8).all()
    build_library(pack.library, 2)
    assert (api.Caller(api.Manifest.load([tmp_path / "test.yaml"]).get("good"))(a, a.T, out=out) == 16).all()
    assert (live(a, a.T, out=out) == 8).all()


def test_an_instance_whose_files_change_as_it_is_timed_is_not_ranked(tmp_path, benched, pack):
    build_library(other := tmp_path / "other.so", 2)
    swap = {"SWAP_FROM": str(other), "SWAP_TO": str(pack.library)}
    bench = benched(tmp_path, "--pack", pack("swaps"), "--m", "8,16", "--n", 8, "--k", 8, env=swap)
    entries = [entry for ranking in bench.run.rankings for entry in ranking.entries]
    assert [(e.verdict, e.samples, "changed during the run" in e.reason) for e in entries] == [
        ("load_error", (), True)
    ] * 2


def test_modules_that_share_a_static_are_each_timed_on_their_own_code(tmp_path, benched):
    (tmp_path / "k.cpp").write_text(
        "#include <cstdlib>\ninline int &owner() { static int first = ME; return first; }\n"
        'extern "C" float scale() { if (owner() != ME) abort(); return 1; }\n' + KERNELS
    )
    for number in (1, 2):
        command = ["c++", "-shared", "-fPIC", f"-DME={number}", "k.cpp"]
        subprocess.run([*command, "-o", f"{number}.so"], cwd=tmp_path, check=True)
    entries = [gemm(f"k{n}", launch=[{"module": f"{n}.so", "symbol": "good", "args": ARGS}]) for n in (1, 2)]
    bench = benched(tmp_path, "--pack", write_pack(tmp_path, *entries), *SIZES, "--no-drop")
    assert [(e.verdict, e.is_final) for e in bench.entries().values()] == [("passed", True)] * 2
