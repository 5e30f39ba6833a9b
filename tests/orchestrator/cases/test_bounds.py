"""The bound, held against kernels whose arithmetic is simulated one rounding at a time."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import muster
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.probes import shape_of_inputs
from muster_sweep.checks.reference import expect, expect_all, input_values
from support.arithmetic import allocator, rounded, simulate
from support.commands import gemm, kernel
from support.strategies import masked_scenarios, scenarios


@pytest.mark.slow
@settings(max_examples=1500)
@given(scenarios())
def test_no_correct_arithmetic_is_rejected(scenario):
    assert_accepted(scenario)


@settings(max_examples=100)
@given(masked_scenarios())
def test_no_correct_reduction_over_infinities_is_rejected(scenario):
    assert_accepted(scenario)


def assert_accepted(scenario):
    testbed = allocator().allocate(*scenario)
    held = simulate(testbed, np.random.default_rng(testbed.case.seed))
    for name, expectation in expect_all(testbed).items():
        bad = expectation.rejects(held[name])
        assert not bad.any(), (name, held[name][bad][0], expectation.low[bad][0], expectation.high[bad][0])


@settings(max_examples=300)
@given(scenarios())
def test_the_exact_probe_judges_every_element(scenario):
    contract, case = scenario
    assume(case.k or contract.computation.reduction == "sum")
    testbed = allocator().allocate(contract, replace(case, probe="exact", part=0))
    assume(not contract.computation.output.value)
    assert (np.isnan(expect(testbed).low) == expect(testbed).is_free).all()


def flushed(x):
    """As f32 arithmetic holds it, where subnormals are flushed."""
    x = np.asarray(x).astype(np.float32)
    return np.where(abs(x) < np.finfo(np.float32).tiny, np.float32(0), x)


PROBES = ["exact", "heavy", "real", "range_a", "range_b"]


@pytest.mark.parametrize("probe", PROBES)
@pytest.mark.parametrize(("a", "b"), [("f32", "f32"), ("f32", "i8"), ("e4m3", "e4m3"), ("bf16", "f16")])
def test_factors_and_scales_may_be_multiplied_in_any_order(a, b, probe):
    keys = {
        "ds": ["f32:per_row", "f32:per_col"],
        "epilogue": "multiply_multiply",
        "launch": [kernel(args=[])],
    }
    contract = data_contract(muster.define(**gemm(a=f"{a}:row", b=f"{b}:col", **keys)))
    if not shape_of_inputs(contract, case := Case(47, 45, 8, probe=probe)):
        assert (b, probe) == ("i8", "range_b")
        return
    testbed = allocator().allocate(contract, case)
    expectation, given = expect(testbed), input_values(testbed)
    assert not np.isnan(expectation.low).any()
    terms = {
        "a": given["a"][..., None],
        "b": given["b"][:, None],
        "d0": given["d0"][..., None],
        "d1": given["d1"],
    }
    for order in itertools.permutations(terms):
        for before in range(max(order.index("a"), order.index("b")) + 1, 5):
            product = functools.reduce(lambda x, y: flushed(x * y), [terms[name] for name in order[:before]])
            total = functools.reduce(lambda x, y: flushed(x + y), np.moveaxis(product, 2, 0))
            late = functools.reduce(
                lambda x, y: flushed(x * y), [given[name] for name in order[before:]], 1.0
            )
            assert not expectation.rejects(flushed(total * late)[..., None].astype(float)).any(), (
                order,
                before,
            )


@pytest.mark.parametrize("probe", PROBES)
def test_a_complex_product_may_take_three_multiplications_and_apply_alpha_first(probe):
    types = {"a": "cf32:row", "b": "cf32:col", "out": "cf32:row", "acc": "cf32", "epilogue": "alpha * acc"}
    contract = data_contract(muster.define(**gemm(**types, launch=[kernel(args=["cf32 alpha"])])))
    testbed = allocator().allocate(contract, Case(47, 45, 8, alpha=-1 + 1j, probe=probe))
    expectation, given = expect(testbed), input_values(testbed)
    assert np.isnan(expectation.low).mean() < 0.1
    for scaled in "ab":
        a, b = ((given[name] * (-1 + 1j) ** (name == scaled)).astype(np.complex64) for name in "ab")
        with np.errstate(all="ignore"):
            reals, imags, both = a.real @ b.real, a.imag @ b.imag, (a.real + a.imag) @ (b.real + b.imag)
            assert not expectation.rejects(np.stack([reals - imags, both - reals - imags], axis=-1)).any()


@pytest.mark.parametrize(
    ("keys", "may_flush"),
    [
        ({"target": "sm_90", "split": "atomic"}, True),
        ({"target": "sm_90"}, False),
        ({"target": "host", "split": "atomic"}, False),
    ],
)
def test_only_a_gpus_f32_atomics_may_flush_without_a_declaration(keys, may_flush):
    contract = data_contract(muster.define(**gemm(**keys, launch=[kernel(args=[])])))
    expectation = expect(allocator().allocate(contract, Case(9, 9, 1, probe="subnormal_a")))
    assert expectation.rejects(flushed(expectation.value).astype(float)).any() != may_flush


@pytest.mark.parametrize(
    ("keys", "is_judged"),
    [
        ({}, True),
        ({"epilogue": "silu(acc)"}, True),
        ({"epilogue": "relu(acc)"}, False),
        ({"out": "i8:row"}, False),
        ({"out": "f16:row", "numerics": {"overflow": "saturate"}}, False),
    ],
)
def test_nan_must_stay_unless_something_may_drop_it_and_never_spreads(keys, is_judged):
    contract = data_contract(muster.define(**gemm(**keys, launch=[kernel(args=[])])))
    expectation = expect(allocator().allocate(contract, Case(9, 3, 4, probe="nan_a")))

    def rejected_rows(actual):
        return np.flatnonzero(expectation.rejects(actual).any(axis=(0, 2, 3))).tolist()

    assert rejected_rows(np.nan_to_num(expectation.low, posinf=0)) == [0, 7] * is_judged
    assert rejected_rows(np.full_like(expectation.low, np.nan)) == [1, 2, 3, 4, 5, 6, 8]
    assert bool(shape_of_inputs(contract, Case(1, 3, 4, probe="nan_a"))) == is_judged


MEAN = {
    "op": "reduce",
    "b": None,
    "reduction": "mean",
    "out": "bf16:row",
    "numerics": {"rounding": "toward_zero"},
}
NARROW = [
    {"a": "f16:row", "b": "f16:col", "out": "f16:row"},
    {"a": "bf16:row", "b": "bf16:col", "out": "bf16:row"},
    {"a": "bf16:row", "b": "bf16:col", "out": "bf16:row", "acc": "bf16"},
    {"a": "f16:row", "b": "i8:col", "out": "f16:row", "numerics": {"partial": "f16"}},
    {"a": "e4m3:row", "b": "e4m3:col", "numerics": {"acc_bits": 13}},
    {"a": "e5m2:row", "b": "e5m2:col", "out": "e4m3:row"},
    {"a": "i8:row", "b": "i4:col", "acc": "i32", "out": "i8:row", "numerics": {"overflow": "saturate"}},
    {"a": "f16:row", "b": "f16:col", "out": "f16:row", "epilogue": "tanh(acc)"},
    {"op": "reduce", "b": None, "a": "bf16:row", "acc": "bf16", "out": "bf16:row"},
    {"op": "reduce", "b": None, "a": "bf16:row", "out": "bf16:row", "reduction": "norm2"},
    {"op": "reduce", "b": None, "reduction": "mean", "numerics": {"operand_dtype": "bf16"}},
    {"op": "reduce", "b": None, "reduction": "mean", "numerics": {"partial": "f16"}},
    {"a": "u8:row", "b": "u8:col", "out": "bf16:row", "numerics": {"sum_dtype": "bf16"}},
    {"ds": ["f32:per_col"], "epilogue": "sigmoid(acc + d0)", "numerics": {"epilogue_dtype": "bf16"}},
    {"ds": ["f32:per_col"], "epilogue": "gelu(acc + d0)", "numerics": {"epilogue_dtype": "bf16"}},
    {"op": "reduce", "b": None, "reduction": "norm2", "numerics": {"epilogue_dtype": "bf16"}},
    {"op": "reduce", "b": None, "reduction": "norm2", "numerics": {"function_error": 0.002}},
    MEAN | {"a": "bf16:row", "ds": ["bf16:per_col"], "epilogue": "acc + d0"},
    MEAN | {"a": "i8:row", "ds": ["bf16:per_col"], "epilogue": "acc + d0"},
    MEAN | {"a": "f16:row", "epilogue": "sigmoid(acc)"},
]


@pytest.mark.parametrize("keys", NARROW, ids=lambda keys: "-".join(map(str, keys.values())))
@settings(max_examples=4)
@given(k=st.integers(200, 3000), data=st.data())
def test_the_exact_passes_see_the_loss_of_any_one_k(keys, k, data):
    contract, case = data_contract(muster.define(**gemm(**keys, launch=[kernel(args=[])]))), Case(17, 9, k)
    lost = data.draw(st.integers(0, k - 1))
    parts = (replace(case, part=part) for part in range(shape_of_inputs(contract, case).parts))
    testbeds = (allocator().allocate(contract, part) for part in parts)
    assert any(expect(s).rejects(simulate(s, np.random.default_rng(0), lost)["out"]).any() for s in testbeds)


@pytest.mark.parametrize("k", [300, 1025, 4097, 5000])
@pytest.mark.parametrize("probe", ["exact", "periodic"])
def test_a_long_mean_may_be_a_running_one_but_must_have_the_right_divisor(k, probe):
    instance = muster.define(**gemm(op="reduce", b=None, reduction="mean", launch=[kernel(args=[])]))
    contract, case, is_seen = data_contract(instance), Case(17, 9, k, probe=probe), False
    for part in range(shape_of_inputs(contract, case).parts):
        testbed = allocator().allocate(contract, replace(case, part=part))
        terms, running = input_values(testbed)["a"].astype("f4"), np.zeros((17, 9), "f4")
        for count, term in enumerate(terms, 1):
            running += (term - running) / np.float32(count)
        expectation = expect(testbed)
        assert not expectation.rejects(running[None, ..., None].astype("f8")).any()
        is_seen |= expectation.rejects((terms.sum(0) / (k - 1))[None, ..., None].astype("f8")).any()
    assert is_seen


@pytest.mark.parametrize("a", ["i8:row", "u8:row"])
@pytest.mark.parametrize(
    ("keys", "finish"),
    [
        ({"acc": "f32", "out": "bf16:row", "epilogue": "sigmoid(acc)"}, lambda x: 1 / (1 + np.exp(-x))),
        ({"acc": "i32", "out": "i32:row"}, np.floor),
    ],
    ids=["function", "whole"],
)
def test_a_long_mean_of_integers_may_not_lose_its_last_term(a, keys, finish):
    instance = muster.define(
        **gemm(op="reduce", a=a, b=None, reduction="mean", **keys, launch=[kernel(args=[])])
    )
    contract, case, is_seen = data_contract(instance), Case(33, 31, 4099), False
    for part in range(shape_of_inputs(contract, case).parts):
        testbed = allocator().allocate(contract, replace(case, part=part))
        terms, expectation = input_values(testbed)["a"], expect(testbed)
        right, wrong = (
            rounded(finish(own.sum(0) / case.k), expectation.dtype.number, False)[None, ..., None]
            for own in (terms, terms[:-1])
        )
        assert not expectation.rejects(right).any()
        is_seen |= expectation.rejects(wrong).any()
    assert is_seen
