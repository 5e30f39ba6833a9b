"""A day in a project: a bare sweep, its repro command, -x, --lf, and the latest runs."""

import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from muster import terminal
from muster.cache import cache_folder
from support.commands import gemm, kernel, muster, report_of, write_pack

SIZES = ("--m", 4, "--n", 4, "--k", 16, "--level", "quick", "-j", 1)
KNOWN = "muster: 1\nfailures: [{name: excused, reason: old, expires: 2999-01-01}]\n"


def faulty(name, **keys):
    return gemm(name, "drops_last_product", **keys)


@pytest.fixture
def project(tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "known.yaml").write_text(KNOWN)
    (tmp_path / "pyproject.toml").write_text('[tool.muster]\npacks = ["test.yaml"]\nknown = "known.yaml"\n')
    return lambda *arguments: muster(*arguments, cwd=tmp_path / "below")


@pytest.mark.slow
def test_stopping_at_a_failure_mending_it_and_comparing_the_latest_runs(project, tmp_path):
    write_pack(tmp_path, faulty("excused"), gemm("good"), faulty("bad"), gemm("later"))
    assert "there is no earlier run of the project" in project("report").stderr

    stopped = project("sweep", "-x", "--run", tmp_path / "first", *SIZES)
    assert stopped.returncode == 1 and stopped.stdout.splitlines()[-1].startswith("FAILED: ")
    assert stopped.stderr.count("failed: ") == 1 and "failed: bad (test, host): wrong: out[" in stopped.stderr
    assert "-x stopped the sweep" in stopped.stdout and "FAILED later" not in stopped.stdout
    verdicts = [r["verdict"] for r in json.loads(project("report", "--format", "json").stdout)["instances"]]
    assert verdicts == ["known", "passed", "wrong", "untested"]

    write_pack(tmp_path, faulty("excused"), gemm("good"), gemm("bad"), gemm("later"))
    assert "NOTHING RAN" in project("sweep", "--name", "mistyped").stdout
    mended = project("sweep", "--lf", "--run", tmp_path / "second")
    assert mended.returncode == 0
    (result,) = report_of(tmp_path / "second")["instances"]
    assert (result["name"], result["largest"]["k"]) == ("bad", 16)
    changes = json.loads(project("diff", "--format", "json").stdout)
    assert [fix["name"] for fix in changes["fixes"]] == ["bad"]
    assert project("diff", tmp_path / "first", "--check", tmp_path / "second").stderr == ""


CHECKOUT_PLUGIN = """
import os, muster
@muster.hookimpl
def muster_register(manifest):
    manifest.add(%r if os.environ.get("MUSTER_CUTLASS_DIR") else %r)
"""


@pytest.mark.slow
def test_the_last_failures_are_rerun_from_the_checkout_that_failed(project, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.muster]\nplugins = ["chosen.py"]\n')
    (tmp_path / "chosen.py").write_text(CHECKOUT_PLUGIN % (faulty("one"), gemm("one")))
    monkeypatch.setenv("MUSTER_CUTLASS_DIR", str(tmp_path))
    assert "FAILED one" in project("sweep", *SIZES).stdout
    monkeypatch.delenv("MUSTER_CUTLASS_DIR")
    assert "FAILED one" in project("sweep", "--lf").stdout


@pytest.mark.slow
def test_a_run_that_stopped_before_any_case_fails_and_can_be_resumed(project, tmp_path):
    (shapes := tmp_path / "shapes.csv").write_text("m,n,k\n4,4,4\n")
    write_pack(tmp_path, gemm("good"), gemm("missing", launch=[kernel(module="missing.so")]))
    stopped = project("sweep", "-x", "--run", tmp_path / "run", "--problems", shapes, "--level", "quick")
    assert stopped.stdout.splitlines()[-1].startswith("FAILED: ") and "failed: missing" in stopped.stderr
    assert report_of(tmp_path / "run")["cases"] == 0
    assert muster("sweep", "--run", tmp_path / "run", "--resume").returncode == 1
    report = report_of(tmp_path / "run")
    assert (report["errors"], [r["verdict"] for r in report["instances"]]) == ([], ["passed", "load_error"])


def test_a_repro_command_works_in_a_new_shell_for_a_projects_own_plugin(project, tmp_path):
    (tmp_path / "my kernels").mkdir()
    (tmp_path / "my kernels" / "mine.py").write_text(
        "import muster\n@muster.hookimpl\ndef muster_register(manifest):\n"
        f"    manifest.add(dict({gemm('idle')!r}, launch=[lambda a, b, out, m, n, k: None]))"
    )
    (tmp_path / "pyproject.toml").write_text('[tool.muster]\nplugins = ["my kernels/mine.py"]\n')
    printed = project("sweep", *SIZES).stdout
    (command,) = (line.partition("$ ")[2] for line in printed.splitlines() if "$ " in line)
    environment = {"PATH": os.path.dirname(shutil.which("env")), "MUSTER_CACHE_DIR": str(cache_folder())}  # noqa: PTH120
    shell = subprocess.run(["/bin/sh", "-c", command], cwd="/", env=environment, capture_output=True)
    assert shell.returncode == 1 and b"never written" in shell.stdout, shell.stderr


@pytest.mark.slow
def test_pytest_checks_every_instance_of_a_pack(tmp_path):
    write_pack(tmp_path, gemm("good"), faulty("bad"), gemm("far", target="gfx90a"))
    command = [sys.executable, "-m", "pytest", "-q", "--muster-level", "quick", "test.yaml"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "FAILED test.yaml::test[bad]" in printed and "1 failed, 1 passed, 1 skipped" in printed


def test_a_terminal_gets_a_bar_with_an_estimate_that_stays_below_the_failures(monkeypatch):
    reader, writer = pty.openpty()
    times = iter([0, 30])
    with (
        os.fdopen(reader, "rb", buffering=0) as screen,
        os.fdopen(writer, "w") as stderr,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stderr", stderr)
        patch.setattr(terminal, "time", type("Clock", (), {"monotonic": lambda: next(times)}))
        status = terminal.Status()
        status.show("1 of 4", 0.25)
        status.print("a failure")
        status.clear()
        print("end", file=stderr)
        shown = b""
        while b"end" not in shown:
            shown += screen.read(4096)
    bar = "\r[####------------] 25%, about 90 s left: 1 of 4\x1b[K"
    assert shown.decode() == f"{bar}\r\x1b[Ka failure\r\n{bar}\r\x1b[Kend\r\n"
