import functools

import pytest
from hypothesis import given, settings
from msgspec.structs import replace

import muster
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.probes import shape_of_inputs
from support.agreement import Checkers
from support.commands import gemm, kernel
from support.strategies import masked_scenarios, scenarios

checkers = functools.cache(Checkers)
BACKENDS = ["host", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=500)
@given(scenario=scenarios(largest_k=300))
def test_it_agrees_with_the_numpy_checker(backend, scenario):
    checkers(backend).assert_agreement(*scenario)


@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=100)
@given(scenario=masked_scenarios())
def test_it_agrees_on_reductions_over_infinities(backend, scenario):
    checkers(backend).assert_agreement(*scenario)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "case",
    [
        Case(5, 6, 7, padding="huge_ld"),
        Case(5, 6, 7, batch=4, padding="huge_stride"),
        Case(33, 17, 9, place="straddle"),
        Case(3, 4, 5, fenced="none"),
        Case(130, 67, 4100, batch=2),
    ],
    ids=str,
)
def test_it_agrees_in_unusual_memory_and_on_many_blocks(backend, case):
    strides = [f"i64 {kind}_{name}" for kind in ("ld", "stride") for name in ("a", "b", "out")]
    instance = muster.define(
        **gemm(a="i4:row", out="bf16:col", launch=[kernel(args=[*strides, "i32 batch"])])
    )
    for seed in range(2):
        checkers(backend).assert_agreement(data_contract(instance), replace(case, seed=seed))


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_agrees_on_factors_that_mostly_equal_their_zero_points(backend):
    quantized = {"a": {"zero": 131}, "b": {"zero": -7}}
    keys = {"a": "u8:row", "b": "i8:col", "quantized": quantized, "numerics": {"partial": "bf16"}}
    contract = data_contract(muster.define(**gemm(**keys, launch=[kernel(args=[])])))
    case = Case(33, 17, 100)
    parts = shape_of_inputs(contract, case).parts
    assert parts > 2
    for part in range(parts):
        checkers(backend).assert_agreement(contract, replace(case, part=part))


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_agrees_on_values_that_rise_along_a_mean(backend):
    keys = {"op": "reduce", "reduction": "mean", "a": "u8:row", "b": None, "out": "u8:row"}
    instance = muster.define(**gemm(**keys, epilogue="relu(acc - 128)", launch=[kernel(args=["i32 batch"])]))
    contract, case = data_contract(instance), Case(5, 9, 301, batch=2)
    parts = shape_of_inputs(contract, case).parts
    for rising in (replace(case, part=parts - last) for last in (1, 2)):
        assert shape_of_inputs(contract, rising).fills["a"].steps
        checkers(backend).assert_agreement(contract, rising)


@pytest.mark.parametrize("backend", BACKENDS)
def test_it_agrees_on_functions_in_f64_with_an_f32_output(backend):
    keys = {"a": "f64:row", "b": "f64:col", "acc": "f64", "ds": ["f64:row"], "launch": [kernel(args=[])]}
    for function in ("gelu", "gelu_tanh", "silu", "tanh"):
        contract = data_contract(muster.define(**gemm(**keys, epilogue=f"{function}(acc + d0)")))
        for probe in ("exact", "real"):
            checkers(backend).assert_agreement(contract, Case(40, 40, 5, probe=probe))
