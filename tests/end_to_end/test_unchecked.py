"""What was asked for and not checked fails."""

import subprocess
import sys

import pytest

from muster.model.targets import is_made_up
from muster_sweep.cases.visibility import shows_product
from support.commands import Swept, gemm, kernel, muster, write_pack, write_plugin

QUICK = ("--level", "quick")
UNUSABLE = """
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


def test_a_target_that_nobody_knows_fails(tmp_path):
    targets = ("host", "gfx90a", "hots", "sm_900", "gfx924")
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *(gemm(t, target=t) for t in targets)), *QUICK)
    assert (run.status, list(run.verdicts.values())) == (1, ["passed", "no_device", *["untested"] * 3])
    assert "no installed backend knows the target hots" in run.text


def test_real_targets_are_known():
    real = ("sm_75", "sm_90a", "compute_80", "sm_100f", "sm_121a", "gfx942:xnack-", "gfx9-4-generic", "other")
    assert list(filter(is_made_up, (*real, "sm_80a", "sm_91"))) == ["sm_80a", "sm_91"]


def test_an_unusable_gpu_fails_only_instances_that_were_named(tmp_path):
    env = write_plugin(tmp_path, UNUSABLE % gemm("theirs", target="broken"))
    pack = write_pack(tmp_path, gemm("ours", target="broken"), gemm())
    run = Swept(tmp_path, "--pack", pack, "--plugin", "stranger", *QUICK, env=env)
    assert (run.status, run.verdicts) == (1, {"theirs": "untested", "ours": "untested", "gemm": "passed"})
    assert "its driver is too old" in run.text
    assert Swept(tmp_path, "--name", "theirs", env=env).verdicts == {"theirs": "no_device"}


def test_each_name_must_match(tmp_path):
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, gemm()), "--name", "gemm", "--name", "gem*x", *QUICK)
    assert (run.status, run.report["errors"]) == (1, ["--name gem*x matches no instance"])


@pytest.fixture
def suite(tmp_path):
    """Its second tuple has one instance, whose library refuses every problem."""
    args = ["ptr a", "ptr b", "ptr out", "ptr workspace", "i32 m", "i32 n", "i32 k"]
    step = {
        "library": kernel()["module"],
        "symbol": "library_gemm",
        "supports": "library_refuses",
        "args": args,
    }
    write_pack(tmp_path, gemm(), gemm("refuses", out="f32:col", launch=[step]))
    (path := tmp_path / "s.muster.yaml").write_text(
        "muster: 1\npacks: [test.yaml]\nsizes: [[8, 8, 8]]\ntypes:\n"
        "  - (f32, f32, f32, f32, row, col, row)\n  - (f32, f32, f32, f32, row, col, col)\n"
    )
    return path


def test_a_tuple_that_nothing_ran_fails_the_sweep_or_the_merge(tmp_path, suite):
    whole = Swept(tmp_path, "--suite", suite)
    (error,) = whole.report["errors"]
    assert (whole.status, error.endswith("col, col) was not run by any of its instances: never")) == (1, True)
    shards = [Swept(tmp_path, "--suite", suite, "--shard", f"{i}/2") for i in (1, 2)]
    assert sorted(shard.status for shard in shards) == [0, 5]
    merged = muster("merge", *(shard.folder for shard in shards), "--run", tmp_path / "merged")
    assert (merged.returncode, error in merged.stdout) == (1, True)


def test_a_tuple_that_nothing_ran_fails_under_pytest(tmp_path, suite):
    result = subprocess.run(
        [sys.executable, "-m", "pytest", suite], capture_output=True, text=True, cwd=tmp_path
    )
    assert (result.returncode, "was not run by any of its instances" in result.stdout) == (1, True)


def test_a_contract_that_hides_the_product_is_untested(tmp_path):
    step = kernel("does_nothing", args=["ptr a", "ptr b", "ptr out", "f32 alpha"])
    keys = {"launch": [step], "zeroed": ["out"]}
    entries = (
        gemm("alpha", epilogue="alpha * acc", requires=["alpha == 0"], **keys),
        gemm("constant", epilogue="0 * acc", **keys),
    )
    run = Swept(tmp_path, "--pack", pack := write_pack(tmp_path, *entries))
    assert (run.status, run.verdicts) == (1, {"alpha": "untested", "constant": "untested"})
    assert "does not depend on the product" in run.text
    assert Swept(tmp_path, "--pack", pack, "--m", 8, "--n", 8, "--k", 8).status == 5


@pytest.mark.parametrize(
    ("epilogue", "alpha", "expected"),
    [
        ("linear_combination", 0, False),
        ("linear_combination", 1j, True),
        ("max(alpha * acc + d0, 0)", 0, False),
        ("acc - acc + d0", 1, False),
        ("acc * (d0 - d1)", 1, True),
        ("tanh(acc) if d0 < 0 else d0", 1, True),
    ],
)
def test_whether_the_product_shows(epilogue, alpha, expected):
    assert shows_product(epilogue, alpha, 1) == expected


def test_a_run_of_known_failures_alone_does_not_say_passed(tmp_path):
    (known := tmp_path / "known.yaml").write_text(
        "muster: 1\nfailures: [{name: gemm, reason: it does nothing, expires: 2999-01-01}]"
    )
    run = Swept(
        tmp_path, "--pack", write_pack(tmp_path, gemm(symbol="does_nothing")), "--known", known, *QUICK
    )
    assert (run.status, run.text.splitlines()[-1].partition(":")[0]) == (0, "ONLY KNOWN FAILURES")
