"""The kernels run, through the command line, and pass."""

import json
import os
import subprocess
import sys

import pytest

from muster.catalogue.matching import Matcher
from muster.catalogue.suites import find_suite

SUITES = ["ck_gemm_add", "ck_splitk", "rocwmma_gemm", "cutlass_reduction"]


def muster(*arguments, **environment):
    command = [sys.executable, "-m", "muster", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def sweep(run, *options, **environment):
    """Each instance's verdict."""
    muster("sweep", "--run", run, *options, **environment)
    report = json.loads(muster("report", run, "--format", "json"))
    return {instance["name"]: instance["verdict"] for instance in report["instances"]}


def all_passed(instances):
    return {instance.name: "passed" for instance in instances}


def suite_instances(manifest, suite, target):
    matcher = Matcher(manifest.select(target=target))
    return [i for test in find_suite(suite, manifest.plugins).tests for i in matcher.matching(test)]


@pytest.mark.parametrize("target", ["host", pytest.param("sm_90", marks=pytest.mark.gpu)])
def test_every_instance_passes_the_default_level(manifest, tmp_path, target):
    verdicts = sweep(tmp_path / "run", "--plugin", "tiles", "--target", target)
    assert verdicts == all_passed(manifest.select(target=target))


@pytest.mark.gpu
@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_passes_at_its_full_sizes(manifest, tmp_path, suite):
    verdicts = sweep(tmp_path / "run", "--plugin", "tiles", "--target", "sm_90", "--suite", suite)
    assert verdicts == all_passed(suite_instances(manifest, suite, "sm_90"))


def test_the_host_runs_a_suites_small_sizes_and_reports_the_rest_as_not_run(manifest, tmp_path):
    options = (
        "--plugin",
        "tiles",
        "--target",
        "host",
        "--suite",
        "ck_gemm_add",
        "--work-limit",
        16 * 32 * 64,
    )
    assert sweep(tmp_path / "run", *options) == all_passed(suite_instances(manifest, "ck_gemm_add", "host"))
    assert "not run" in muster("report", tmp_path / "run")


def test_a_built_pack_runs_where_there_is_no_compiler(manifest, tmp_path):
    filters = ("--plugin", "tiles", "--target", "host", "--name", "gemm_add_add_fastgelu_*_workspace_*")
    muster("build", *filters, "-o", tmp_path / "built")
    (tmp_path / "built").rename(tmp_path / "moved")
    bare = {"CXX": str(tmp_path / "absent"), "MUSTER_CACHE_DIR": str(tmp_path / "cache")}
    verdicts = sweep(tmp_path / "run", "--pack", tmp_path / "moved" / "pack.json", "--level", "quick", **bare)
    (gemm,) = manifest.select(target="host", name=filters[-1])
    assert verdicts == all_passed([gemm, gemm.launch[-1].callee])


def test_listing_never_compiles(manifest, tmp_path):
    listed = json.loads(
        muster("list", "--plugin", "tiles", "--format", "json", MUSTER_CACHE_DIR=str(tmp_path))
    )
    assert len({entry["id"] for entry in listed}) == len(manifest)
    assert [file for file in tmp_path.rglob("*") if file.suffix in (".so", ".cubin", ".hsaco")] == []
