"""Zero points and offsets widen the bound, but the exact probes still see a fault, whatever is declared."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import muster
from muster_sweep import check
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.probes import shape_of_inputs
from muster_sweep.checks.reference import expect, input_values
from support.arithmetic import allocator, parts_by_element, rounded, simulate
from support.commands import gemm, kernel

FORMATS = [
    ("i8", {}),
    ("i8", {"zero": -7}),
    ("i8", {"offset": "f32:row"}),
    ("u8", {"zero": 128}),
    ("u8", {"zero": 131}),
    ("u8", {"zero": "u8:row"}),
    ("u4", {"zero": 8}),
    ("u4", {"zero": 8, "offset": "bf16:row"}),
    ("u4", {"zero": "u4:row"}),
]
NUMERICS = [
    {},
    {"acc_bits": 13},
    *({"partial": dtype} for dtype in ("f16", "bf16")),
    *({"operand_dtype": dtype} for dtype in ("bf16", "e4m3")),
]
EPILOGUES = {
    "acc + d0": lambda acc, d0: acc + d0,
    "acc * d0": lambda acc, d0: acc * d0,
    "tanh(acc + d0)": lambda acc, d0: np.tanh(acc + d0),
}


@st.composite
def contracts(draw):
    keys, quantized = {"out": "bf16:row", "numerics": draw(st.sampled_from(NUMERICS))}, {}
    for name, block, formats in (("a", [1, 64], [("bf16", None), *FORMATS]), ("b", [64, 1], FORMATS)):
        dtype, parts = draw(st.sampled_from(formats))
        keys[name] = f"{dtype}:row"
        quantized[name] = None if parts is None else {"scale": "f32:row", "block": block, **parts}
    keys |= {"ds": ["f32:row"], "epilogue": draw(st.sampled_from(list(EPILOGUES)))}
    return data_contract(muster.define(**gemm(**keys, quantized=quantized, launch=[kernel(args=[])])))


def passes(contract, case):
    parts = range(shape_of_inputs(contract, case).parts)
    return (allocator().allocate(contract, replace(case, part=part)) for part in parts)


def faulty(testbed, fault):
    operands, factors = input_values(testbed), []
    for factor in testbed.contract.computation.factors:
        scale, zero, offset = parts_by_element(factor, operands)
        if fault == f"shifts of {factor.name}":
            zero, offset = factor.quantization.constant_zero, 0
        factors.append((operands[factor.name] - zero + (fault == factor.name)) * scale + offset)
    a, b = factors
    sums = a[..., :-1] @ b[:, :-1] if fault == "last k" else a @ b
    results = EPILOGUES[testbed.contract.computation.epilogue](sums, operands["d0"])
    return rounded(results, muster.DType.bf16.number, truncates=False)[..., None]


@settings(max_examples=150)
@given(contracts(), st.sampled_from([8, 200, 1500]), st.sampled_from(["exact", "periodic"]))
def test_a_lost_product_and_a_wrong_or_ignored_zero_point_show(contract, k, probe):
    computation = contract.computation
    shifted = (own for own in computation.factors if computation.parts_of(own).keys() - {"scale"})
    for fault in ("last k", "a", "b", *(f"shifts of {own.name}" for own in shifted)):
        testbeds = passes(contract, Case(17, 16, k, probe=probe))
        assert any(expect(own).rejects(faulty(own, fault)).any() for own in testbeds), fault


@settings(max_examples=150)
@given(contracts(), st.integers(1, 150), st.sampled_from(["exact", "heavy", "periodic"]), st.integers(0, 999))
def test_every_pass_judges_correct_arithmetic_and_accepts_it(contract, k, probe, seed):
    case = Case(5, 4, k, split_k=1 + seed % 3, probe=probe, seed=seed)
    if inputs := shape_of_inputs(contract, case):
        testbed = allocator().allocate(contract, replace(case, part=seed % inputs.parts))
        expectation = expect(testbed)
        assert not expectation.rejects(simulate(testbed, np.random.default_rng(seed))["out"]).any()
        assert testbed.case.part == inputs.parts - 1 or not np.isnan(expectation.low).any()


def check_bytes(function, **keys):
    quantized = {"b": {"scale": "f32:row", "zero": 128, "block": ["k", 1]}}
    types = {"a": "f32:row", "b": "u8:col", "out": "f32:row", "quantized": quantized}
    return check(function, arrays="numpy", level="quick", **types, **keys)


@pytest.mark.slow
@pytest.mark.parametrize("numerics", NUMERICS, ids=str)
def test_a_wrong_zero_point_is_not_called_imprecise(numerics):
    with pytest.raises(AssertionError, match="wrong") as raised:
        check_bytes(lambda a, b, scale_b: a @ (b.astype("f4") - 127) * scale_b, numerics=numerics)
    assert "only imprecise" not in str(raised.value)


@pytest.mark.slow
@pytest.mark.parametrize("numerics", NUMERICS, ids=str)
def test_a_zero_point_may_be_factored_out_in_f32(numerics):
    def factored(a, b, scale_b):
        return (a @ b.astype("f4") - 128 * a.sum(1, keepdims=True)) * scale_b

    assert check_bytes(factored, numerics=numerics).verdict == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("k", [4099, 20011])
def test_a_missing_product_of_two_zero_points_is_not_called_imprecise(k):
    def with_share(share):
        def matmul(a, b, scale_a, zero_a, scale_b, zero_b):
            blocks = np.arange(len(b)) // 128
            x, y = scale_a[:, blocks].astype("f8"), scale_b[blocks].astype("f8")
            zx, zy = zero_a[:, blocks] * x, zero_b[blocks] * y
            is_lost = (1 - share) * (len(b) > 4096)
            return ((a * x - zx) @ (b * y - zy) - is_lost * zx @ zy).astype("f4")

        return matmul

    blocks = {"a": [1, 128], "b": [128, 1]}
    keys = {"arrays": "numpy", "a": "u8:row", "b": "u8:col", "out": "f32:row"}
    keys["quantized"] = {own: {"scale": "f32:row", "zero": "u8:row", "block": blocks[own]} for own in "ab"}
    keys["problems"] = [muster.Problem(m=9, n=8, k=k)]
    assert check(with_share(1), **keys).verdict == "passed"
    for numerics in ({}, {"operand_dtype": "bf16"}):
        with pytest.raises(AssertionError, match="wrong") as raised:
            check(with_share(0), numerics=numerics, **keys)
        assert "only imprecise" not in str(raised.value)


@pytest.mark.parametrize("probe", ["exact", "periodic"])
@pytest.mark.parametrize("numerics", [{}, {"operand_dtype": "bf16"}, {"sum_dtype": "bf16"}], ids=str)
@pytest.mark.parametrize(
    "shifts", [{"zero": "u8:row"}, {"offset": "f16:row"}, {"zero": "u8:row", "offset": "f16:row"}], ids=str
)
def test_the_product_of_two_zero_points_may_not_count_one_term_too_many(shifts, numerics, probe):
    blocks = {"a": [1, "k"], "b": ["k", 1]}
    quantized = {own: {"scale": "f32:row", "block": blocks[own], **shifts} for own in "ab"}
    keys = {"a": "u8:row", "b": "u8:col", "out": "bf16:row", "numerics": numerics, "quantized": quantized}
    contract = data_contract(muster.define(**gemm(**keys, launch=[kernel(args=[])])))
    case, is_seen = Case(9, 8, 4099, probe=probe), False
    for part in range(-2, 0):
        testbed = allocator().allocate(
            contract, replace(case, part=part % shape_of_inputs(contract, case).parts)
        )
        operands, values, at_zero = input_values(testbed), [], []
        for factor in contract.computation.factors:
            scale, zero, offset = parts_by_element(factor, operands)
            values.append((operands[factor.name] - zero) * scale + offset)
            at_zero.append(offset - zero * scale)
        sums, padding = values[0] @ values[1], at_zero[0][..., :1] @ at_zero[1][:, :1]
        right, wrong = (
            rounded(own, muster.DType.bf16.number, False)[..., None] for own in (sums, sums + padding)
        )
        assert not expect(testbed).rejects(right).any()
        is_seen |= expect(testbed).rejects(wrong).any()
    assert is_seen
