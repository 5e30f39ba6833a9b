import os
import signal
import sqlite3
import subprocess
import sys

import numpy as np
import pytest

import muster as api
import muster_sweep
from support.commands import (
    KERNELS,
    SMALL_CASES,
    Swept,
    build_acme,
    gemm,
    kernel,
    muster,
    repro_arguments,
    write_pack,
)
from support.processes import is_alive, wait_for

THREE_SIZES = ("--m", "8,72,136", "--n", "8", "--k", "16", "--level", "quick")


def sweep(folder, symbols, *arguments, **options):
    """One worker runs them all, side by side on the same buffers."""
    entries = [gemm(f"{symbol}{'_' * symbols[:i].count(symbol)}", symbol) for i, symbol in enumerate(symbols)]
    entries += [gemm(f"filler{i}", "gemm") for i in range(3 * len(symbols))]  # Or batches would be of one.
    run = Swept(folder, "--pack", write_pack(folder, *entries), "-j", 1, *arguments, **options)
    assert all(run.verdicts.pop(entry["name"]) == "passed" for entry in entries[len(symbols) :])
    return run


def test_the_example_pack_runs_unchanged(tmp_path):
    run = Swept(tmp_path, "--pack", build_acme(tmp_path, with_cubin=False), env={"CUDA_VISIBLE_DEVICES": ""})
    assert (run.status, list(run.verdicts.values())) == (0, ["passed", *["no_device"] * 4])
    with sqlite3.connect(run.folder / "run.sqlite") as database:
        assert database.execute("SELECT count(*) FROM cases").fetchone()[0] == run.report["cases"] > 100


@pytest.mark.slow
def test_a_crash_or_a_hang_costs_one_case_and_is_blamed_on_its_instance(tmp_path):
    run = sweep(
        tmp_path, ["gemm", "crashes_at_72", "gemm", "spins_at_72", "gemm"], *THREE_SIZES, "--timeout", 2
    )
    assert (run.status, list(run.verdicts.values())) == (1, ["passed", "crashed", "passed", "hung", "passed"])
    assert [(r["cases"], r["failed"]) for r in run.results.values()][:5] == [
        (3, 0),
        (3, 1),
        (3, 0),
        (2, 1),
        (3, 0),
    ]
    assert "SIGSEGV" in run.text


def test_every_way_of_dying_is_a_crash_with_its_cause(tmp_path):
    run = sweep(tmp_path, ["asserts", "exits"], *THREE_SIZES)
    assert set(run.verdicts.values()) == {"crashed"}
    assert "tile \\x1b[31mindex out of range" in run.text
    assert "ended the process with status 0" in run.text


def test_a_crash_that_does_not_recur_is_still_reported(tmp_path):
    run = sweep(tmp_path, ["gemm", "crashes_on_third_launch"], *THREE_SIZES)
    assert (list(run.verdicts.values()), run.results["crashes_on_third_launch"]["failed"]) == (
        ["passed", "crashed"],
        1,
    )


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["device", "numpy"])
def test_a_neighbour_is_never_blamed(tmp_path, checker):
    symbols = ["ruins_inputs", "gemm", "does_nothing", "gemm", "leaves_rounding_mode", "gemm"]
    run = sweep(tmp_path, symbols, "--m", "8,72", "--n", 8, "--k", 16, "--checker", checker)
    assert list(run.verdicts.values()) == [
        "input_modified",
        "passed",
        "unwritten",
        "passed",
        "passed",
        "passed",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("generation", range(4), ids=["executor", "its parent", "worker", "template"])
def test_a_process_killed_from_outside_is_replaced_without_blame(tmp_path, generation):
    (tmp_path / "once").touch()
    env = {"KILL_ONCE": str(tmp_path / "once"), "KILL_GENERATION": str(generation)}
    run = sweep(tmp_path, ["killed_once"], *THREE_SIZES, env=env)
    assert not (tmp_path / "once").exists()
    assert (run.status, run.results["killed_once"]["cases"]) == (0, 3), run.text


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_an_ended_sweep_leaves_no_executor_and_does_not_read_as_passed(tmp_path, ending):
    pack, pid_file = write_pack(tmp_path, gemm(), gemm("slow", "tells_pid_and_spins")), tmp_path / "pid"
    command = [
        sys.executable,
        "-m",
        "muster",
        "sweep",
        "--pack",
        pack,
        "--run",
        tmp_path / "run",
        "-j",
        "1",
        "--timeout",
        "60",
        "--level",
        "quick",
    ]
    with subprocess.Popen(
        command,
        env=os.environ | {"PID_FILE": str(pid_file)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(
            signal.SIGINT, signal.SIG_DFL
        ),  # A background job inherits "ignore".
    ) as process:
        wait_for(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"))
        wait_for(lambda: muster_sweep.open_run(tmp_path / "run").instances[0].verdict == "passed")
        (os.killpg if ending == signal.SIGINT else os.kill)(process.pid, ending)
    assert process.returncode == (130 if ending == signal.SIGINT else -ending)
    wait_for(lambda: not is_alive(int(pid_file.read_text())))
    run = muster_sweep.open_run(tmp_path / "run")
    assert ([result.verdict for result in run.instances], run.exit_status) == (["passed", "untested"], 1)


@pytest.mark.parametrize(
    ("entry", "arguments", "status", "verdicts"),
    [
        (gemm(), ["--name", "nothing"], 5, []),
        (gemm(target="gfx90a"), [], 5, ["no_device"]),
        (gemm(), ["--target", "host,gfx90a", "--level", "quick"], 5, ["passed"]),
        (gemm(requires=["m == 3"]), THREE_SIZES, 5, ["unsupported"]),
        (gemm(), ["--m", 2**20, "--n", 2**20, "--k", 1], 5, ["unsupported"]),
        (gemm(requires=["m < 0"]), [], 1, ["untested"]),
        (gemm(epilogue="acc / 0"), ["--level", "quick"], 1, ["untested"]),
        (gemm(symbol="absent"), [], 1, ["load_error"]),
        (gemm(launch=[kernel(module="absent.so")]), [], 1, ["load_error"]),
        (gemm(launch=[kernel(grid="m // (k - k)")]), [], 1, ["load_error"]),
        (gemm(launch=[kernel(when="m < 0")]), THREE_SIZES, 1, ["unwritten"]),
    ],
)
def test_a_sweep_that_checked_nothing_does_not_pass(tmp_path, entry, arguments, status, verdicts):
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, entry), *arguments)
    assert (run.status, list(run.verdicts.values())) == (status, verdicts), run.text


@pytest.mark.slow
def test_library_steps_are_asked_about_support_and_workspace(tmp_path):
    def library(name, symbol, supports):
        args = ["ptr a", "ptr b", "ptr out", "ptr workspace", "i32 m", "i32 n", "i32 k"]
        step = {"library": {"source": str(KERNELS)}, "symbol": symbol, "supports": supports, "args": args}
        return gemm(name, launch=[step | {"workspace_size": "library_workspace"}])

    entries = [
        ("good", "library_gemm", "library_supports"),
        ("failing", "library_fails", None),
        ("shy", "library_gemm", "library_refuses"),
    ]
    pack = write_pack(tmp_path, *(library(*entry) for entry in entries))
    run = Swept(tmp_path, "--pack", pack)
    assert run.verdicts == {"good": "passed", "failing": "crashed", "shy": "untested"}
    assert (run.results["good"]["cases"] > 150, run.results["good"]["not_run"]) == (True, 0)
    assert "library_fails returned 7" in run.text
    refused = Swept(tmp_path, "--pack", pack, "--name", "good", *THREE_SIZES)
    assert refused.results["good"]["reason"] == "k must be a multiple of 12"


def test_an_instance_step_reduces_a_workspace(tmp_path):
    args = [
        "ptr a",
        "ptr out",
        "ptr alpha",
        "i64 ld_a",
        "i64 stride_a",
        "i64 ld_out",
        "i32 m",
        "i32 n",
        "i32 k",
    ]
    reduce = gemm("reduce", op="reduce", b=None, epilogue="alpha * acc", launch=[kernel("reduce", args=args)])
    first = kernel(
        "partial_sums", args=["ptr a", "ptr b", "ptr workspace", "i32 m", "i32 n", "i32 k", "i32 split_k"]
    )

    def split(name, count):
        steps = [first, {"instance": "reduce", "with": {"a": "workspace", "k": count}}]
        return gemm(
            name, epilogue="alpha * acc", split="workspace", workspace="4 * m * n * split_k", launch=steps
        )

    run = Swept(
        tmp_path,
        "--pack",
        write_pack(tmp_path, reduce, split("good", "split_k"), split("bad", "min(split_k, 3)")),
        *SMALL_CASES,
    )
    assert run.verdicts == {"reduce": "passed", "good": "passed", "bad": "wrong"}


def test_a_failure_is_shrunk_and_its_repro_command_reruns_it(tmp_path):
    folder = tmp_path / "it's a folder"
    folder.mkdir()
    run = Swept(
        folder,
        "--pack",
        write_pack(folder, gemm("-$(odd) name", "drops_last_product")),
        "--m",
        200,
        "--n",
        99,
        "--k",
        50,
    )
    (finding,) = run.report["instances"][0]["findings"]
    assert finding["case"].startswith("m=1,n=1,k=9")
    assert finding["repro"] in run.text

    command, *arguments = repro_arguments(finding["repro"])
    repro = muster(command, "--save", tmp_path / "case.npz", *arguments)
    assert repro.returncode == 1
    assert finding["message"].splitlines()[0] in repro.stdout
    saved = np.load(tmp_path / "case.npz")
    assert (
        saved["expected"]
        == saved["a"] @ saved["b"]
        != saved["out"]
        == saved["a"][..., :8] @ saved["b"][:, :8]
    )
    assert muster(command, *(word.replace("k=9", "k=8") for word in arguments)).returncode == 0


def test_the_python_api_sweeps_and_a_run_is_never_overwritten(tmp_path):
    manifest = api.Manifest.load([write_pack(tmp_path, gemm(), gemm("bad", "does_nothing"))])
    options = {"problems": [api.Problem(8, 8, 8)], "run": tmp_path / "run"}
    run = muster_sweep.sweep(manifest, manifest.select(name="gemm"), **options)
    assert (run.exit_status, run.cases, run) == (0, 3, muster_sweep.open_run(tmp_path / "run"))
    with pytest.raises(api.MusterError, match="already holds a run"):
        muster_sweep.sweep(manifest, **options)


def test_a_run_of_another_version_or_a_foreign_file_is_refused(tmp_path):
    with sqlite3.connect(tmp_path / "run.sqlite") as database:
        database.execute("PRAGMA user_version = 99")
    assert "version 99" in muster("report", tmp_path).stderr
    (tmp_path / "run.sqlite").write_text("not a database, but long enough to look for a header in it")
    assert muster("report", tmp_path).returncode == 2


def test_the_users_pytest_settings_do_not_reach_a_sweep(tmp_path):
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    (tmp_path / "conftest.py").write_text("raise SystemExit")
    pack = write_pack(tmp_path, gemm())
    result = muster(
        "sweep", "--pack", pack, *THREE_SIZES, "--run", "run", cwd=tmp_path, env={"PYTEST_ADDOPTS": "-k none"}
    )
    assert result.returncode == 0
    assert muster_sweep.open_run(tmp_path / "run").cases == 3
