"""What is registered, held against the suites and against rocWMMA's rules."""

import itertools
from collections import defaultdict

import pytest

from muster import DType, Problem, why_unsupported
from muster.catalogue.matching import Matcher
from muster.catalogue.suites import find_suite
from muster.model import epilogues

SUITES = {"ck_gemm_add": 46, "ck_splitk": 14, "rocwmma_gemm": 120, "cutlass_reduction": 6}
OPT_IN_SUITES = ["quantized", "experts", "ck_grouped_gemm", "ck_gemm_reduce", "ck_reduce"]

BLOCKS = [(16, 16, k) for k in (4, 16, 32, 64, 128, 256)] + [(32, 32, k) for k in (2, 8, 16, 32, 64, 128)]
#: rocWMMA's steps in k, for 16x16 and 32x32 blocks. A block's k must be a multiple of its step.
K_STEPS = {
    "gfx90a": {"i8 f16 bf16": (16, 8), "f32": (4, 2), "f64": (4, None)},
    "gfx942": {
        "i8 e4m3fnuz e5m2fnuz": (32, 16),
        "f16 bf16": (16, 8),
        "f32": (4, 2),
        "tf32": (8, 4),
        "f64": (4, None),
    },
    "gfx950": {"i8 e4m3 e5m2": (32, 16), "f16 bf16": (16, 16), "f32": (4, 8), "f64": (4, None)},
    "gfx1100": {"i8 f16 bf16": (16, None)},
    "gfx1201": {"i8 e4m3 e5m2 f16 bf16": (16, None)},
}


@pytest.fixture(scope="module")
def suites(manifest):
    return {name: find_suite(name, manifest.plugins).tests for name in SUITES}


@pytest.fixture(scope="module")
def matches(manifest, suites):
    """Each tuple's instances, by target."""
    matcher = Matcher(manifest)
    found = {test: defaultdict(list) for tests in suites.values() for test in tests}
    for test, by_target in found.items():
        for instance in matcher.matching(test):
            by_target[instance.target].append(instance)
    return found


def test_the_suites_hold_174_distinct_signatures(suites):
    assert {name: len(tests) for name, tests in suites.items()} == SUITES
    assert len({(test.signature, test.split) for tests in suites.values() for test in tests}) == 174


@pytest.mark.parametrize("prefix", ["host", "sm_80", "sm_90", "sm_100", "sm_120", "gfx"])
def test_every_signature_has_an_instance(matches, prefix):
    lacking = [str(test) for test, found in matches.items() if not any(t.startswith(prefix) for t in found)]
    assert lacking == []


def test_each_opt_in_instance_is_in_a_suite_and_each_target_has_every_test(manifest, opt_in):
    matcher, targets, covered = Matcher(manifest), defaultdict(set), set()
    for test in (test for name in OPT_IN_SUITES for test in find_suite(name, manifest.plugins).tests):
        for instance in matcher.matching(test):
            assert [why_unsupported(instance, problem) for problem in test.problems] == [None] * len(
                test.problems
            )
            targets[test.name].add(instance.target)
            covered.add(instance.name)
    assert covered == opt_in
    assert set(map(frozenset, targets.values())) == {frozenset(instance.target for instance in manifest)}


def test_every_gemm_has_several_tiles_on_nvidia(matches):
    for (test, found), target in itertools.product(matches.items(), ("sm_80", "sm_90")):
        if test.signature.b:
            assert len({instance.tile for instance in found[target]}) > 1, f"{test} on {target}"


def test_every_instance_supports_its_suites_sizes(matches):
    for test, found in matches.items():
        for instances, problem in itertools.product(found.values(), test.problems):
            assert why_unsupported(instances[0], problem) is None, f"{instances[0].name}, {problem}"


@pytest.mark.parametrize("target", K_STEPS)
def test_amd_has_every_block_that_rocwmma_allows_in_one_layout_and_one_in_all(suites, matches, target):
    steps = {dtype: pair for dtypes, pair in K_STEPS[target].items() for dtype in dtypes.split()}
    for test in suites["rocwmma_gemm"]:
        step = dict(zip((16, 32), steps.get(test.signature.a.dtype, (None, None)), strict=True))
        allowed = [(m, n, k) for m, n, k in BLOCKS if step[m] and k % step[m] == 0]
        if test.types[-4:] != ["row", "col", "row", "row"]:
            allowed = [block for block in allowed if block == (16, 16, 32)]
        assert sorted(instance.tile for instance in matches[test][target]) == allowed, str(test)


@pytest.mark.parametrize("target", ["host", "sm_90", "gfx1201"])
@pytest.mark.parametrize("op", ["gemm", "epilogue"])
def test_every_named_epilogue_is_fused_and_stands_alone(manifest, op, target):
    found = {i.signature.epilogue for i in manifest.select(op=op, target=target) if not i.signature.gate}
    assert found == set(epilogues.NAMED)


def test_every_broadcast_is_read_by_some_gemm(manifest):
    layouts = {d.layout for i in manifest.select(op="gemm", target="host") for d in i.signature.ds}
    assert layouts == {"row", "col", "per_row", "per_col", "scalar"}


def test_a_workspace_is_summed_by_a_registered_reduce(manifest):
    callers = [instance for instance in manifest if instance.split == "workspace"]
    assert {len(caller.signature.ds) for caller in callers} == {0, 1, 2}
    for caller in callers:
        callee = caller.launch[-1].callee
        assert (callee.op, callee.target, callee.signature.ds) == (
            "reduce",
            caller.target,
            caller.signature.ds,
        )


def test_the_reductions_have_cutlass_names_and_tiles(manifest):
    found = manifest.select(name="reduce_add_linear_combination_*", target="sm_90")
    assert len(found) == 6
    for instance in found:
        a, acc, out = instance.signature.a.dtype, instance.signature.acc, instance.signature.out.dtype
        assert instance.name == f"reduce_add_linear_combination_{a}_{acc}_{out}_sm_90"
        assert instance.tile[:2] == (4, 32 * 128 // DType(a).bits)


def test_a_grid_past_the_devices_limit_is_unsupported(manifest):
    instance = manifest.get("gemm_identity_f16_f16_f32_f16_row_col_row_32x32x64_sm_90")
    assert why_unsupported(instance, Problem(m=32, n=32, k=1, batch=2**25 - 1)) is None
    assert "blocks" in why_unsupported(instance, Problem(m=32, n=32, k=1, batch=2**25))
