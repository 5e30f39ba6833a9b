import pytest
from hypothesis import given

import muster
from muster import Device
from muster_sweep.cases.case import parse_case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.derive import Deriver
from muster_sweep.cases.strides import case_values
from support.commands import gemm, kernel
from support.strategies import scenarios

GPU = Device("cuda", 0, "a GPU", "sm_90", 132, 1 << 36)
STRIDES = [f"i64 {kind}_{name}" for kind in ("ld", "stride") for name in ("a", "b", "out")]
EVERYTHING = [*STRIDES, "i32 batch", "i32 split_k", "f32 alpha"]


def derive(args=(), level="default", pinned=None, **keys):
    instance = muster.define(**gemm(launch=[kernel(args=list(args))], **keys))
    contract = data_contract(instance)
    cases = Deriver(instance, contract, GPU, pinned or {}).derive(level, 0).cases
    return [case_values(contract, case, GPU.sm_count) | {"case": case} for case in cases]


def seen(cases, name):
    return {values[name] for values in cases}


def test_cases_surround_the_tile_the_pipeline_and_the_multiprocessors():
    cases = derive(EVERYTHING, tile=[128, 64, 32], stages=4)
    assert seen(cases, "m") >= {1, 127, 128, 129}
    assert seen(cases, "n") >= {1, 63, 64, 65}
    assert {(-(-k // 32), k % 32 > 0) for k in seen(cases, "k")} >= {
        (t, tail) for t in range(1, 7) for tail in (0, 1)
    }
    assert max(seen(cases, "k")) > 4096
    assert {-(-v["m"] // 128) * -(-v["n"] // 64) for v in cases} >= {131, 132, 133}
    assert any(v["split_k"] > -(-v["k"] // 32) for v in cases)
    assert seen(cases, "alpha") >= {0, 1, -2, 0.75}
    assert 3 in seen(cases, "batch")


def test_what_an_instance_does_not_take_as_an_argument_stays_packed_or_1():
    cases = derive(["i64 ld_a"], epilogue="alpha * acc")
    assert all(seen(cases, name) == {1} for name in ("batch", "split_k", "alpha", "beta"))
    assert all(v["ld_b"] == v["k"] and v["stride_a"] == v["ld_a"] * v["m"] for v in cases)
    assert any(v["ld_a"] > v["k"] for v in cases)


def test_padded_strides_differ_and_keep_the_alignment():
    padded = [v for v in derive(EVERYTHING, align=32) if v["case"].padding != "none"]
    assert all(v[name.split()[1]] * 4 % 32 == 0 for v in padded for name in STRIDES)
    assert any(len({v[name.split()[1]] for name in STRIDES}) == 6 for v in padded)


def test_narrow_contracts_keep_their_edges():
    cases = derive(tile=[16, 64, 8], requires=["k % 24 == 0 and m >= 40", "n % 8 == 0"])
    assert seen(cases, "m") >= {40, 47, 48, 49}
    assert seen(cases, "n") >= {8, 56, 64, 72}
    assert seen(cases, "k") >= {24, 48, 72}
    assert max(seen(cases, "k")) > 4096


@pytest.mark.parametrize(
    "requires",
    [
        ["m == n", "n == k"],
        ["m == 1000", "n == 4096", "k == 11008"],
        ["k % (split_k * 32) == 0", "split_k >= 2"],
        ["m % 7 == 3", "k >= 5000"],
        ["m * n <= 64", "k <= 3"],
        ["m * n >= 100000"],
        ["ld_a % 512 == 0"],
        ["ld_a == ld_b", "ld_out > n"],
        ["k == 2 * n + 1"],
        ["alpha == 1", "batch == 2"],
    ],
    ids=" and ".join,
)
def test_awkward_contracts_still_get_both_probes_and_200_launches(requires):
    cases = derive(EVERYTHING, requires=requires)
    assert all(eval(text, dict(values)) for values in cases for text in requires)
    assert {values["case"].probe for values in cases} >= {"exact", "real"}
    assert sum(values["case"].repeats for values in cases) >= 200


@pytest.mark.parametrize("level", ["quick", "default"])
@pytest.mark.parametrize("requires", ["max(m, n, k) <= 16", "m + n + k <= 48", "min(m, n, k) >= 16"])
def test_a_limit_on_several_sizes_does_not_shrink_them_all_to_1(requires, level):
    cases = derive(level=level, requires=requires)
    assert any(values["k"] >= 16 for values in cases)
    assert any(min(values["m"], values["n"], values["k"]) > 8 for values in cases)


def test_a_size_that_the_user_gives_is_kept_and_the_rest_are_derived():
    cases = derive(pinned={"m": 5})
    assert (seen(cases, "m"), len(seen(cases, "n")) > 10) == ({5}, True)


def test_each_level_adds_to_the_one_before():
    quick, default, deep = (
        {v["case"] for v in derive(EVERYTHING, level)} for level in ("quick", "default", "deep")
    )
    assert 0 < len(quick) < len(default) < len(deep)
    assert {case.padding for case in default - quick} >= {"huge_ld", "huge_stride"}
    assert default <= deep
    assert {case.mode for case in deep - default} >= {"streams"}
    assert [case.mode for case in default].count("graph") == 1


@given(scenarios())
def test_a_case_reads_back_from_its_text(scenario):
    assert parse_case(str(scenario[1])) == scenario[1]


def test_a_functions_complex_arrays_start_at_whole_elements():
    step, types = {"function": "operator:matmul", "arrays": "torch"}, {"a": "cf32:row", "b": "cf32:col"}
    keys = types | {"out": "cf32:row", "acc": "cf32", "align": 1}
    assert data_contract(muster.define(**gemm(launch=[step], **keys))).alignment("a") == 8
    assert data_contract(muster.define(**gemm(**keys))).alignment("a") == 4


def test_each_bucket_of_decoding_batches_meets_a_wide_weight_even_on_the_host():
    instance, host = muster.define(**gemm()), Device("host", 0, "a CPU", "host", 2, 1 << 34)
    cases = Deriver(instance, data_contract(instance), host, {}).derive("default", 0).cases
    assert {-(-case.m // 8) for case in cases if case.n >= 512} >= set(range(1, 9))
