"""The kernels run, through the command line, and pass."""

import json
import os
import subprocess
import sys

import pytest

from muster.catalogue.matching import Matcher
from muster.catalogue.suites import find_suite
from support.commands import report_of

SUITES = ["ck_gemm_add", "ck_splitk", "rocwmma_gemm", "cutlass_reduction"]
SUITES += ["quantized", "experts", "ck_grouped_gemm", "ck_gemm_reduce", "ck_reduce"]
#: Each operation, each way to split k, the tuned path, and dtypes of 4 to 64 bits.
CROSS_SECTION = [
    "gemm_add_add_fastgelu_f16_f16_f32_f16_row_row_row_workspace_8x12x8_host",
    "gemm_identity_i4_i4_i32_i32_row_col_row_atomic_8x12x8_host",
    "gemm_bilinear_f64_f64_f64_f64_col_row_col_8x12x8_host",
    "gemm_identity_bf16_bf16_f32_bf16_col_row_row_tuned_16x32x64_host",
    "reduce_add_linear_combination_cf32_cf32_cf32_host",
    "epilogue_multiply_add_f32_f32_f16_broadcast_host",
]


def muster(*arguments, **environment):
    command = [sys.executable, "-m", "muster", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def sweep(run, *options, **environment):
    """Each instance's verdict."""
    muster("sweep", "--run", run, *options, **environment)
    return {instance["name"]: instance["verdict"] for instance in report_of(run)["instances"]}


def all_passed(instances):
    return {instance.name: "passed" for instance in instances}


def suite_instances(manifest, suite, target):
    tests, matcher = find_suite(suite, manifest.plugins).tests, Matcher(manifest)
    return [i for test in tests for i in matcher.matching(test) if i.target == target]


@pytest.mark.slow
def test_every_host_instance_passes_the_default_levels_small_cases(manifest, tmp_path):
    verdicts = sweep(tmp_path / "run", "--plugin", "tiles", "--target", "host", "--work-limit", 20_000)
    assert verdicts == all_passed(manifest.select(target="host"))


@pytest.mark.slow
@pytest.mark.parametrize("name", CROSS_SECTION)
def test_a_cross_section_passes_the_whole_default_level_on_the_host(tmp_path, name):
    assert sweep(tmp_path / "run", "--plugin", "tiles", "--name", name) == {name: "passed"}


@pytest.mark.gpu
def test_every_instance_passes_the_default_level_on_a_gpu(manifest, tmp_path):
    verdicts = sweep(tmp_path / "run", "--plugin", "tiles", "--target", "sm_90")
    assert verdicts == all_passed(manifest.select(target="sm_90"))


@pytest.mark.gpu
@pytest.mark.parametrize("suite", SUITES)
def test_a_suite_passes_at_its_full_sizes(manifest, tmp_path, suite):
    verdicts = sweep(tmp_path / "run", "--plugin", "tiles", "--target", "sm_90", "--suite", suite)
    assert verdicts == all_passed(suite_instances(manifest, suite, "sm_90"))


@pytest.mark.slow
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
