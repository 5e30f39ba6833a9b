"""`muster bench`. Times come from the simulated device of toy.py; on the host only verdicts are asserted."""

import fcntl
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from muster import Device, DType, Selection, define
from muster.calling.selection_file import read_selection
from muster_sweep.checks import values
from muster_sweep.timing.contenders import Contender
from muster_sweep.timing.operands import normal_numbers, operand_bytes
from support.commands import gemm, kernel, muster, repro_arguments, write_pack, write_plugin

SIZES = ("--m", 32, "--n", 32, "--k", 64)
UNAVAILABLE_PLUGIN = """
import muster

@muster.hookimpl
def muster_register(manifest): raise muster.Unavailable("its extra is missing")
"""
UNUSABLE_GPU = """
import muster

class Broken(muster.Backend):
    name = "broken"
    def owns(self, target): return target == "broken"
    def devices(self): raise muster.Unusable("its driver is too old")
    def open(self, device): ...

@muster.hookimpl
def muster_backends(): return [Broken()]

@muster.hookimpl
def muster_register(manifest): manifest.add(%r)
"""


@pytest.fixture(scope="module")
def mixed(tmp_path_factory, benched):
    return benched(
        tmp_path_factory.mktemp("mixed"),
        *("--m", "32,16", "--n", 32, "--k", 64, "--baseline", "vendor"),
        good={"cost": 500},
        close={"cost": 550, "adds": True},
        slow={"cost": 5000},
        very_slow={"cost": 50_000},
        unstreamed={"cost": 600, "has_stream": False},
        split={"cost": 450, "best_split": 8},
        bad_split={"cost": 300, "best_split": 4, "fault": "wrong_split"},
        bad_at_16={"cost": 100, "fault": "drops_a_product"},
        off_stream={"cost": 10, "fault": "off_stream"},
        no_alpha={"cost": 10, "fault": "no_alpha"},
        picky={"requires": ["k % 48 == 0"]},
    )


def test_the_fastest_instance_that_passed_comes_first(mixed):
    assert [(r.best.name, r.best.split_k) for r in mixed.run.rankings] == [("bad_at_16", 1), ("split", 8)]
    ranking, good = mixed.run.rankings[1], mixed.entries(1)["good"]
    assert (good.seconds, good.spread) == (pytest.approx(500e-6), pytest.approx(0))
    assert ranking.tflops(good) == pytest.approx(2 * 16 * 32 * 64 / 500e-6 / 1e12)
    assert ranking.gbps(good) == pytest.approx(4 * (16 * 64 + 32 * 64 + 16 * 32) / 500e-6 / 1e9)


def test_a_wrong_instance_is_listed_but_never_timed_and_fails_the_run(mixed):
    wrong = mixed.entries(1)["bad_at_16"]
    assert (mixed.status, wrong.verdict, wrong.samples) == (1, "wrong", ())
    assert "wrong: bad_at_16 was not timed" in mixed.text
    assert muster(*repro_arguments(wrong.repro), env=mixed.env).returncode == 1
    timed = {event[1] for event in mixed.events() if event[0] == "launch"}
    assert timed.isdisjoint({"off_stream", "no_alpha", "picky"})


def test_work_that_a_graph_would_leave_out_is_a_failure_and_not_a_record_time(mixed):
    assert mixed.entries()["off_stream"].verdict == "nondeterministic"


def test_a_scalar_that_the_user_left_open_is_checked_at_another_value_too(mixed):
    assert mixed.entries()["no_alpha"].verdict == "wrong"


def test_each_split_k_is_checked_and_the_search_ends_at_a_failure_or_past_the_best(mixed):
    def tried(name):
        return sorted((e.split_k, str(e.verdict)) for e in mixed.run.rankings[0].entries if e.name == name)

    assert tried("bad_split") == [(1, "passed"), (2, "passed"), (4, "wrong")]
    assert tried("split") == [(factor, "passed") for factor in (1, 2, 4, 8, 16)]


def test_a_problem_with_many_blocks_is_split_only_on_request():
    device = Device("cuda", 0, "GPU", "sm_90", 132, 1)
    keys = gemm(tile=[128, 128, 64], launch=[kernel(args=["ptr a", "ptr b", "ptr out", "i32 split_k"])])
    contender, large = Contender(define(**keys), "candidate", device), {"m": 4096, "n": 4096, "k": 4096}
    assert (contender.split_factors(large, []), contender.split_factors(large, [3, 2])) == ([1], [2, 3])
    assert contender.split_factors({"m": 256, "n": 256, "k": 4096}, []) == [1, 2, 4, 8, 16, 32, 33, 64]


def test_clearly_slower_instances_are_dropped_early(mixed):
    counts = {name: len(entry.samples) for name, entry in mixed.entries(1).items() if entry.samples}
    assert (counts["good"], counts["close"], counts["slow"], counts["very_slow"]) == (15, 15, 3, 1)
    assert mixed.entries(1)["very_slow"].seconds == pytest.approx(0.05)


def test_launches_are_replayed_from_a_graph_where_they_can_be(mixed):
    assert [mixed.entries()[name].method for name in ("good", "unstreamed")] == ["graph", "stream"]


def test_an_unsupported_instance_gives_its_reason(mixed):
    assert "unsupported: picky: requires k % 48 == 0" in mixed.text


def test_the_baseline_is_listed_with_the_results_however_slow(mixed):
    first, second = mixed.run.rankings
    assert (first.baseline.name, first.baseline.is_final) == ("blas", True)
    assert second.speedup(second.best) == pytest.approx(400 / 450)
    assert "vs vendor" in mixed.text and "0.89x" in mixed.text


def test_timed_inputs_are_normal_and_no_launch_finds_them_in_the_cache(mixed):
    cached, launches = [], 0
    for kind, *rest in mixed.events():
        if kind == "clear" and rest[1] >= 128 << 10:
            cached = []
        elif kind == "launch":
            _, a, b, out, mean, deviation, _ = rest
            assert abs(mean) < 0.15 and 0.85 < deviation < 1.15
            assert not {a, b, out} & {pointer for earlier in cached[-6:] for pointer in earlier}
            cached.append((a, b, out))
            launches += 1
    assert launches > 500


def test_an_output_that_must_be_zeroed_is_cleared_within_each_timed_launch(mixed):
    pairs = [pair for pair in itertools.pairwise(mixed.events()) if pair[1][:2] == ["launch", "close"]]
    assert pairs and all(clear[:2] == ["clear", launch[4]] and not launch[-1] for clear, launch in pairs)


@pytest.mark.slow
def test_select_takes_neither_the_baseline_nor_an_instance_that_failed_elsewhere(mixed, tmp_path):
    result = muster("select", mixed.folder, "-o", tmp_path / "best.json", env=mixed.env)
    winners = read_selection(tmp_path / "best.json").winners
    assert [(w.m, w.name, w.split_k, w.device) for w in winners] == [(m, "split", 8, "Toy") for m in (16, 32)]
    assert "toy/bad_at_16 is passed over: its verdict is wrong on another problem" in result.stderr


def test_a_device_that_slows_as_it_works_does_not_favour_whoever_goes_first(tmp_path, benched):
    costs = {f"cost_{cost}": {"cost": cost} for cost in (540, 520, 500)}
    run = benched(tmp_path, *SIZES, "--no-drop", env={"TOY_THROTTLE": "0.001"}, slow={"cost": 900}, **costs)
    entries = run.run.rankings[0].entries
    assert [entry.name for entry in entries] == ["cost_500", "cost_520", "cost_540", "slow"]
    assert all(entry.is_final for entry in entries) and max(entries[0].samples) > 1.15 * min(
        entries[0].samples
    )


@pytest.mark.slow
def test_a_crash_or_hang_during_timing_costs_only_that_instance(tmp_path, benched):
    run = benched(
        *(tmp_path, "--m", "32,16", "--n", 32, "--k", 64, "--timeout", 1.5),
        first={},
        hangs={"fault": "hangs_when_timed"},
        dies={"fault": "dies_when_timed"},
        last={},
    )
    for ranking in (0, 1):
        found = {name: (entry.verdict, bool(entry.samples)) for name, entry in run.entries(ranking).items()}
        assert found == {"dies": ("crashed", False), "hangs": ("hung", False)} | dict.fromkeys(
            ("first", "last"), ("passed", True)
        )
    assert (run.status, run.entries(1)["hangs"].reason) == (
        1,
        "not run: it was stopped at m=32 n=32 k=64 alpha=1",
    )


def test_given_factors_are_all_timed_and_a_failing_baseline_fails_nobody(tmp_path, benched):
    run = benched(
        *(tmp_path, "--m", 16, "--n", 32, "--k", 64, "--split-k", "3,5,7", "--baseline", "vendor"),
        env={"VENDOR_FAULT": "drops_a_product", "TOY_BUSY": "another process uses toy:0"},
        split={"best_split": 1},
        whole={},
    )
    assert [(e.name, e.split_k, e.verdict) for e in run.run.rankings[0].entries] == [
        *(("split", factor, "passed") for factor in (3, 5, 7)),
        *(("blas", 1, "wrong"), ("whole", 1, "unsupported")),
    ]
    assert run.status == 0
    assert "another process uses toy:0" in run.process.stderr and "note: another process" in run.text


@pytest.mark.slow
def test_a_baseline_that_was_asked_for_can_win(tmp_path, benched):
    run = benched(tmp_path, *SIZES, "--plugin", "vendor", "--baseline", "vendor", good={})
    assert run.run.rankings[0].best is run.run.rankings[0].baseline
    assert "blas" in muster("select", run.folder, "-o", tmp_path / "best.json", env=run.env).stdout


@pytest.mark.slow
def test_host_kernels_take_problems_from_a_file_and_a_suite(tmp_path, benched):
    reduce = {
        "name": "reduce",
        "op": "reduce",
        "target": "host",
        "a": "f32:row",
        "out": "f32:row",
        "acc": "f32",
    }
    pointers = ["ptr a", "ptr out", "ptr alpha", "i64 ld_a", "i64 stride_a", "i64 ld_out"]
    pack = write_pack(
        tmp_path,
        *(gemm(name, name) for name in ("gemm", "drops_last_product", "crashes_at_72")),
        gemm("missing", launch=[kernel("no_such_symbol")]),
        gemm("elsewhere", target="gfx90a"),
        reduce
        | {
            "epilogue": "alpha * acc",
            "launch": [kernel("reduce", args=[*pointers, "i32 m", "i32 n", "i32 k"])],
        },
    )
    (tmp_path / "shapes.csv").write_text("M;N;K\n72;8;8\n8;8;24\n")
    run = benched(tmp_path, "--pack", pack, "--problems", tmp_path / "shapes.csv")
    verdicts = {}
    for ranking in run.run.rankings:
        for entry in ranking.entries:
            assert bool(entry.samples) == bool(entry.pace) == (entry.verdict == "passed")
            verdicts[entry.name] = f"{verdicts.get(entry.name, '')} {entry.verdict}".strip()
    assert (run.status, verdicts) == (
        1,
        dict.fromkeys(("gemm", "reduce"), "passed passed")
        | {"drops_last_product": "passed wrong", "crashes_at_72": "crashed passed"}
        | {"missing": "load_error load_error", "elsewhere": "no_device no_device"},
    )

    suite = tmp_path / "layers.muster.yaml"
    suite.write_text(
        f"muster: 1\npacks: [{pack.name}]\ninstances: [gemm]\ntypes: [[f32, f32, f32, f32, row, col, row]]\n"
        "tests: [{name: sized, sizes: [8x16x24, 4096x4096x4096]}, {name: derived}]\n"
    )
    run = benched(tmp_path, "--suite", suite)
    assert (run.status, [r.best and r.best.name for r in run.run.rankings]) == (0, ["gemm", None])
    assert "past the host's work limit" in run.text and "has no sizes to time" in run.text

    assert muster("select", run.folder, "-o", tmp_path / "best.json").returncode == 0
    a, out = np.arange(15, dtype=np.float32).reshape(3, 5), np.empty((3, 3), np.float32)
    assert (Selection(tmp_path / "best.json")(a, a.T, out=out) == a @ a.T).all()


@pytest.mark.parametrize("arguments", [("--name", "nothing"), ("--batch", 2), ("--target", "sm_90")])
def test_a_run_that_times_nothing_exits_5(tmp_path, benched, arguments):
    assert benched(tmp_path, "--pack", write_pack(tmp_path, gemm()), *SIZES, *arguments).status == 5


def test_a_name_that_matches_nothing_and_an_unavailable_plugin_fail_the_run(tmp_path, benched):
    env = write_plugin(tmp_path, UNAVAILABLE_PLUGIN)
    sources = ("--pack", write_pack(tmp_path, gemm()), "--plugin", "stranger")
    run = benched(tmp_path, *sources, "--name", "gemm", "--name", "gem*x", *SIZES, env=env)
    plugin_error, name_error = run.run.errors
    assert (run.status, run.run.rankings[0].best.name) == (1, "gemm")
    assert "its extra is missing" in plugin_error and name_error == "--name gem*x matches no instance"


def test_an_unknown_target_fails_and_an_unusable_gpu_fails_what_was_named(tmp_path, benched):
    def verdicts(run):
        return {entry.name: entry.verdict for entry in run.run.candidates()}

    env = write_plugin(tmp_path, UNUSABLE_GPU % gemm("theirs", target="broken"))
    pack = write_pack(tmp_path, *(gemm(t, target=t) for t in ("host", "gfx90a", "hots", "sm_900", "broken")))
    run = benched(tmp_path, "--pack", pack, "--plugin", "stranger", *SIZES, env=env)
    untested = dict.fromkeys(("hots", "sm_900", "broken", "theirs"), "untested")
    assert (run.status, verdicts(run)) == (1, {"host": "passed", "gfx90a": "no_device", **untested})
    assert "its driver is too old" in run.text and "no installed backend knows the target hots" in run.text

    unnamed = benched(tmp_path, "--name", "theirs", *SIZES, env=env)
    assert (unnamed.status, verdicts(unnamed)) == (5, {"theirs": "no_device"})


@pytest.mark.slow
def test_a_run_with_an_unusable_gpu_does_not_bar_a_winner_of_another_run(tmp_path, benched):
    timed = benched(tmp_path, *SIZES, good={})
    unusable = benched(tmp_path, *SIZES, env={"TOY_UNUSABLE": "its driver is too old"}, good={})
    assert (unusable.status, unusable.entries()["good"].verdict) == (1, "untested")
    muster("select", unusable.folder, timed.folder, "-o", tmp_path / "best.json", env=timed.env)
    assert [winner.name for winner in read_selection(tmp_path / "best.json").winners] == ["good"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "name the problems to time"),
        (("--m", 8, "--n", 8), "m=8 n=8 lacks k"),
        ((*SIZES, "--timeout", 0), "seconds above 0"),
        ((*SIZES, "--device", "host:1"), "did you mean 'host:0'"),
        ((*SIZES, "--baseline", "cublass"), "did you mean 'cublas'"),
        ((*SIZES, "--run", "taken"), "already holds a run"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(tmp_path, arguments, message):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken" / "bench.jsonl").write_text("earlier")
    result = muster("bench", "--pack", write_pack(tmp_path, gemm()), *arguments, cwd=tmp_path)
    assert (result.returncode, (tmp_path / "taken" / "bench.jsonl").read_text()) == (2, "earlier")
    assert message in result.stderr


@pytest.mark.slow
def test_a_run_waits_for_another_on_its_device(tmp_path, benched):
    env = benched(tmp_path, *SIZES, good={}).env
    command = [sys.executable, "-m", "muster", "bench", "--plugin", "toy", *map(str, SIZES)]
    with (tmp_path / "cache" / "locks" / "toy-0").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        second = subprocess.Popen(
            command, env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        assert b"waiting for another `muster bench`" in second.stderr.readline()
        assert second.poll() is None
    second.communicate(timeout=120)
    assert second.returncode == 0


@pytest.mark.parametrize("dtype", DType)
def test_every_dtype_has_finite_bell_shaped_numbers(dtype):
    drawn = values.from_bits(dtype, values.from_bytes(dtype, normal_numbers(dtype)))
    drawn = np.log2(drawn) if dtype is DType.e8m0 else drawn - {DType.u8: 128, DType.u4: 8}.get(dtype, 0)
    assert np.isfinite(drawn).all() and abs(drawn.mean()) < 0.01 * drawn.std()
    assert np.mean(drawn**4) / drawn.var() ** 2 == pytest.approx(3, abs=0.1)


def test_bytes_count_batches_broadcasts_and_half_bytes():
    keys = gemm(a="i4:row", b="i8:col", acc="i32", ds=["f32:per_col"], epilogue="add")
    sizes = operand_bytes(define(**keys).computation, {"m": 4, "n": 3, "k": 10, "batch": 2})
    assert sizes == {"a": 40, "b": 60, "d0": 24, "out": 96}


def test_a_broken_device_is_blamed_and_its_kernels_are_not(tmp_path, benched):
    bench = benched(tmp_path, "--m", 16, "--n", 16, "--k", 16, env={"TOY_BROKEN": "1"}, right={})
    assert (bench.status, bench.run.rankings, "failed its health check" in bench.text) == (1, [], True)
