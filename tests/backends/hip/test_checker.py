"""The device checker, compiled for AMD, against the NumPy one."""

import functools

import pytest
from hypothesis import given, settings

import amd_rig
import muster
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from support.agreement import Checkers
from support.commands import gemm, kernel
from support.strategies import masked_scenarios, scenarios

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("target", amd_rig.TARGETS)]

checkers = functools.cache(Checkers)


def assert_agreement(context, contract, case):
    checkers("hip").assert_agreement(contract, case)


@settings(max_examples=100)
@given(scenario=scenarios(largest_k=100))
def test_it_agrees_with_the_numpy_checker(simulated, target, scenario):
    simulated[target].run(assert_agreement, *scenario)


@settings(max_examples=15)
@given(scenario=masked_scenarios())
def test_it_agrees_on_reductions_over_infinities(simulated, target, scenario):
    simulated[target].run(assert_agreement, *scenario)


@pytest.mark.parametrize(
    "case",
    [
        Case(3, 4, 5, fenced="none"),
        Case(33, 17, 9, place="straddle"),
        Case(130, 67, 200, batch=2),
    ],
    ids=str,
)
def test_it_agrees_in_unusual_memory_and_on_many_blocks(simulated, target, case):
    strides = [f"i64 {kind}_{name}" for kind in ("ld", "stride") for name in ("a", "b", "out")]
    instance = muster.define(
        **gemm(a="i4:row", out="bf16:col", launch=[kernel(args=[*strides, "i32 batch"])])
    )
    simulated[target].run(assert_agreement, data_contract(instance), case)
