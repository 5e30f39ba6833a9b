import xml.etree.ElementTree as ElementTree
from pathlib import Path

import pytest

from muster import Manifest, MusterError, Problem
from muster.catalogue.suites import read_suite
from muster.model.operations import BUILT_IN
from muster_sweep.planning.hosts import Host
from muster_sweep.planning.plan import Plan
from muster_sweep.planning.settings import Settings
from muster_sweep.sweeping import coverage_of
from support.commands import Swept, gemm, write_pack

TUPLE = "(f32, f32, f32, f32, row, col, row)"
SUITE = f"muster: 1\npacks: [test.yaml]\ntypes:\n  - {TUPLE}\nsizes: [[8, 8, 8], [16, 32, 64]]\n"


@pytest.fixture
def project(pytester, monkeypatch, cache_folder):
    monkeypatch.setenv("MUSTER_CACHE_DIR", cache_folder)  # pytester moves HOME, and with it the cache.
    entries = [
        gemm("first"),
        gemm("faulty", "drops_last_product"),
        gemm("last"),
        gemm("remote", target="gfx90a"),
    ]
    write_pack(pytester.path, *entries, gemm("other_types", a="f16:row"))
    (pytester.path / "gemm.muster.yaml").write_text(SUITE)
    return pytester


@pytest.fixture(scope="module")
def cache_folder():
    from muster.cache import cache_folder

    return str(cache_folder())


def test_each_tuple_runs_on_every_match_under_xdist_and_reports_to_junit(project):
    result = project.runpytest_subprocess("-n", "2", "--junitxml=junit.xml")
    result.assert_outcomes(passed=2, failed=1, skipped=1)
    cases = {
        case.get("name"): case for case in ElementTree.parse(project.path / "junit.xml").iter("testcase")
    }
    assert "muster repro faulty" in cases["gemm[f32-f32-f32-f32-row-col-row-faulty]"].find("failure").text


@pytest.mark.slow
def test_pytests_own_selection_works(project):
    project.runpytest_subprocess("-k", "first or last").assert_outcomes(passed=2, deselected=2)
    project.runpytest_subprocess("-x").assert_outcomes(passed=1, failed=1)
    project.runpytest_subprocess("--lf").assert_outcomes(failed=1)
    assert project.runpytest_subprocess("-k", "remote").ret == 5


def test_a_few_lines_of_python_do_the_same(project):
    project.makepyfile(
        test_kernels="""
        from pytest_muster import typed_tests
        TYPES = [("f32", "f32", "f32", "f32", "row", "col", "row")]
        test_gemm = typed_tests(types=TYPES, sizes=[(8, 8, 9)], packs="test.yaml", instances=["f*"])
        """
    )
    project.runpytest_subprocess("test_kernels.py").assert_outcomes(passed=1, failed=1)


def test_a_tuple_that_matches_nothing_fails_and_says_what_is_nearest(project):
    suite = project.path / "gemm.muster.yaml"
    suite.write_text(SUITE.replace(TUPLE, "(f16, i8, f32, f32, row, col, row)"))
    result = project.runpytest_subprocess()
    result.assert_outcomes(failed=1)
    nearest = "other_types: b is f32:col, not i8:col"
    assert nearest in result.stdout.str()
    run = Swept(project.path, "--suite", suite)
    assert (run.status, nearest in run.text) == (1, True)


def test_a_tuple_that_nothing_here_can_run_fails(project):
    (project.path / "gemm.muster.yaml").write_text(SUITE + "instances: remote\n")
    project.runpytest_subprocess().assert_outcomes(failed=1)


def test_the_hosts_work_limit_reports_large_sizes_as_not_run(project):
    run = Swept(
        project.path, "--suite", project.path / "gemm.muster.yaml", "--name", "faulty", "--work-limit", 1000
    )
    assert (run.verdicts, run.results["faulty"]["not_run"]) == ({"faulty": "passed"}, 1)
    assert "1 case not run: past the host's work limit of 1,000" in run.text


def test_sizes_that_replace_a_suites_own_still_let_its_instances_share_a_batch(tmp_path):
    manifest = Manifest.load([write_pack(tmp_path, *(gemm(f"g{index}") for index in range(8)))])
    (tmp_path / "s.yaml").write_text(SUITE)
    coverage = coverage_of(
        manifest, list(manifest), [Problem(3, 4, 5)], [read_suite(tmp_path / "s.yaml", BUILT_IN)]
    )
    plan = Plan(manifest, coverage, [Host(manifest)], Settings(workers=1))
    for covered, ready in plan.prepare(coverage):
        plan.add(covered, ready, covered.jobs)
    plan.close()
    batches = [plan.batch(batch, item.devices[0], {}) for item in plan.items for batch in item.batches]
    assert {(len(batch.instances), batch.problems) for batch in batches} == {(2, (Problem(3, 4, 5),))}


def test_other_pytest_runs_load_nothing_of_musters_but_its_hooks(pytester):
    pytester.makefile(".yaml", pack="muster: 1")
    pytester.makepyfile(
        """
        import sys
        def test_modules():
            assert "pytest_muster.plugin" in sys.modules
            assert not {"muster", "muster_sweep", "msgspec", "yaml"} & set(sys.modules)
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.parametrize(
    "body",
    [
        "types:\n- (f16, i8, f32, f16, f16, row, row, row, row)\nsizes:\n- [16, 32, 64]\n- [1, 2, 3]",
        "types: [(F16, Int8, F32, F16, F16, Row, Row, Row, Row)]\nsizes: [(16, 32, 64), (1, 2, 3)]",
        "types: [half, s8, float, half, half, row, row, row, row]\nsizes: [16x32x64, 1 × 2 × 3]",
        "sizes: [{m: 16, n: 32, k: 64}, '1;2;3']\ntests:\n-\n"
        "- Types: [[f16, i8, f32, f16, f16, row, row, row, row]]",
    ],
)
def test_tuples_and_sizes_may_be_written_in_many_ways(tmp_path, body):
    (path := tmp_path / "s.yaml").write_text(f"muster: 1\nepilogue: add\n{body}")
    (test,) = read_suite(Path(path), BUILT_IN).tests
    assert str(test.signature) == "gemm a=f16:row b=i8:row d0=f16:row out=f16:row acc=f32 epilogue=add"
    assert test.problems == (Problem(16, 32, 64), Problem(1, 2, 3))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", row)", ")", r":4: types: .* 4 dtypes and 2 layouts"),
        ("[8, 8, 8]", "[8, 8]", ":5: sizes: a size of gemm is m, n, k"),
        ("[8, 8, 8]", "[8, -1, 8]", ":5: sizes: '-1'"),
        ("sizes", "size", ":5: .* did you mean 'sizes'"),
    ],
)
def test_a_bad_suite_names_its_line(tmp_path, old, new, message):
    (path := tmp_path / "s.yaml").write_text(SUITE.replace(old, new))
    with pytest.raises(MusterError, match=message):
        read_suite(path, BUILT_IN)
