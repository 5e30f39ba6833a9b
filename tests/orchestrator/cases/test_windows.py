"""The exact passes see a fault in a long sum, however it is then scaled, rounded and clamped."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace

import muster
from muster_sweep import check
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.probes import shape_of_inputs
from muster_sweep.checks.reference import expect_all, input_values
from muster_sweep.checks.sums import dequantize
from muster_sweep.checks.values import from_bits, generate, to_bits
from support.arithmetic import allocator, rounded
from support.commands import gemm, kernel

K = 4099
LONG = Case(17, 16, K, probe="periodic")
EPILOGUES = {
    "acc": lambda acc, **_: acc,
    "acc + d0": lambda acc, d0, **_: acc + d0,
    "acc * d0": lambda acc, d0, **_: acc * d0,
    "acc * 0.001": lambda acc, **_: acc * 0.001,
    "(acc + d0) * 0.0004": lambda acc, d0, **_: (acc + d0) * 0.0004,
    "round(acc * 0.0004) + 128": lambda acc, **_: np.round(acc * 0.0004) + 128,
    "relu(acc - 128)": lambda acc, **_: np.maximum(acc - 128, 0),
    "acc * 0.0001": lambda acc, **_: acc * 0.0001,
    "acc * 500": lambda acc, **_: acc * 500,
    "clamp(round(acc / 65536) + 3, 0, 255)": lambda acc, **_: np.clip(np.round(acc / 65536) + 3, 0, 255),
    "clamp(round(acc * d0), -128, 127)": lambda acc, d0, **_: np.clip(np.round(acc * d0), -128, 127),
    "min(max(acc, 0), 6)": lambda acc, **_: np.clip(acc, 0, 6),
}
SCALED = {"a": {"scale": "f32:row", "block": [1, 128]}, "b": {"scale": "f32:row", "block": [128, 128]}}
SHIFTED = {"a": {"zero": "u8:row", "block": [1, "k"]}, "b": {"zero": "u8:row", "block": ["k", 1]}}
CENTRED = {"a": {"zero": 131}, "b": {"zero": 120}}


def contract_of(a, acc, out, epilogue="acc", **keys):
    keys |= {"a": f"{a}:row", "acc": acc, "out": f"{out}:row", "numerics": {"overflow": "saturate"}}
    keys |= {"b": None, "op": "reduce"} if "reduction" in keys else {"b": f"{a}:col"}
    keys |= {"epilogue": epilogue, "ds": ["f32:per_col"] * ("d0" in epilogue)}
    return data_contract(muster.define(**gemm(**keys, launch=[kernel(args=[])])))


def is_rejected(contract, combine, case=LONG, finish=None):
    """Whether any pass rejects a kernel that gets its sums from the factors' values by `combine`."""
    computation, output = contract.computation, contract.computation.outputs[-1]
    number, finish = output.dtype.number, finish or EPILOGUES[output.value or computation.epilogue]
    for part in range(shape_of_inputs(contract, case).parts):
        testbed = allocator().allocate(contract, replace(case, part=part))
        inputs = input_values(testbed)
        sums = combine(*(dequantize(computation, own, inputs)[0] for own in computation.factors))
        results = np.clip(finish(sums, **inputs), number.min, number.max)
        if expect_all(testbed)[output.name].rejects(rounded(results, number, False)[..., None]).any():
            return True
    return False


@pytest.mark.parametrize(
    ("a", "acc", "out", "epilogue", "quantized"),
    [
        ("f16", "f32", "i8", "acc * 0.001", {}),
        ("f16", "f32", "e4m3", "acc * 0.001", {}),
        ("f16", "f32", "i8", "acc * 500", {}),
        ("e4m3", "f32", "i8", "acc * 0.001", SCALED),
        ("i8", "i32", "i8", "acc * 0.001", {}),
        ("i8", "i32", "u8", "clamp(round(acc / 65536) + 3, 0, 255)", {}),
        ("u8", "i32", "u8", "clamp(round(acc / 65536) + 3, 0, 255)", CENTRED),
        ("u8", "i32", "f32", "clamp(round(acc * d0), -128, 127)", {}),
        ("u8", "f32", "u8", "round(acc * 0.0004) + 128", CENTRED),
        ("u8", "i32", "u8", "round(acc * 0.0004) + 128", SHIFTED),
        ("u8", "i32", "f32", "min(max(acc, 0), 6)", {}),
    ],
)
def test_a_requantised_product_may_not_lose_its_tail(a, acc, out, epilogue, quantized):
    contract = contract_of(a, acc, out, epilogue, quantized=quantized)
    assert not is_rejected(contract, lambda a, b: a @ b)
    assert is_rejected(contract, lambda a, b: a[..., :-128] @ b[:, :-128])


@pytest.mark.parametrize("out", [None, "f16:row"])
def test_a_further_output_with_a_value_of_its_own_may_not_lose_its_tail(out):
    keys = {"a": "i8:row", "b": "i8:col", "acc": "i32", "out": out, "numerics": {"overflow": "saturate"}}
    outputs = {"y": {"type": "i8:row", "value": "acc * 0.0001"}}
    contract = data_contract(muster.define(**gemm(**keys, outputs=outputs, launch=[kernel(args=[])])))
    assert not is_rejected(contract, np.matmul)
    assert is_rejected(contract, lambda a, b: a[..., :-16] @ b[:, :-16])


@pytest.mark.parametrize(("a", "acc"), [("i8", "i32"), ("f16", "f32")])
def test_a_bias_that_is_requantised_with_the_sum_may_not_be_dropped(a, acc):
    contract = contract_of(a, acc, "i8", "(acc + d0) * 0.0004")
    assert not is_rejected(contract, np.matmul)
    assert is_rejected(contract, np.matmul, finish=lambda acc, **_: acc * 0.0004)


@pytest.mark.parametrize("limits", [(-448, 240), (-240, 448)])
def test_a_clamp_that_only_large_sums_reach_must_have_both_of_its_limits(limits):
    contract, case = contract_of("e4m3", "f32", "e4m3", "acc * 0.001"), Case(9, 8, 64, probe="heavy")
    assert not is_rejected(contract, np.matmul, case)
    assert is_rejected(contract, np.matmul, case, lambda acc, **_: np.clip(acc * 0.001, *limits))


def test_a_mean_that_is_clamped_at_a_zero_point_may_not_be_zero():
    contract = contract_of("u8", "i32", "u8", "relu(acc - 128)", reduction="mean")
    assert not is_rejected(contract, lambda a: a.mean(0, keepdims=True))
    assert is_rejected(contract, lambda a: 0 * a[:1])


WHOLE = [("u8", "f32", "u8"), ("i8", "f32", "i8"), ("f16", "f32", "i8"), ("u8", "i32", "u8")]
MEANS = {
    "zero": lambda a: 0 * a[:1],
    "padded divisor": lambda a: a.sum(0, keepdims=True) / (K + 125),
    "lost tail": lambda a: a[:-128].sum(0, keepdims=True) / K,
    "first chunk": lambda a: a[:3584].mean(0, keepdims=True),
    "mean of means": lambda a: np.mean([a[i : i + 1024].mean(0) for i in range(0, K, 1024)], 0)[None],
}


@pytest.mark.parametrize("fault", MEANS)
@pytest.mark.parametrize("dtypes", WHOLE, ids="-".join)
def test_a_mean_that_is_rounded_to_an_integer_needs_its_terms_and_its_divisor(dtypes, fault):
    contract = contract_of(*dtypes, reduction="mean")
    assert not is_rejected(contract, lambda a: a.mean(0, keepdims=True))
    assert is_rejected(contract, MEANS[fault])


@pytest.mark.parametrize("dtypes", [("i8", "f32", "i32"), ("f16", "f32", "i32"), ("i8", "i32", "e4m3")])
def test_a_norm_that_is_rounded_to_an_integer_may_not_lose_its_tail(dtypes):
    contract = contract_of(*dtypes, reduction="norm2")
    assert not is_rejected(contract, lambda a: np.linalg.norm(a, axis=0, keepdims=True))
    assert is_rejected(contract, lambda a: np.linalg.norm(a[:-16], axis=0, keepdims=True))


@pytest.mark.parametrize("a", ["f16", "i8", "u8"])
@pytest.mark.parametrize("epilogue", ["acc + d0", "acc * d0"])
def test_a_d_does_not_hide_the_last_term_of_a_mean_or_a_norm(a, epilogue):
    mean, norm = (contract_of(a, "f32", "f32", epilogue, reduction=own) for own in ("mean", "norm2"))
    assert is_rejected(mean, lambda a: a[:-1].sum(0, keepdims=True) / K)
    assert is_rejected(norm, lambda a: np.linalg.norm(a[:-1], axis=0, keepdims=True))


FORMATS = [{}, {"zero": 1}, {"zero": 6}, {"zero": 37}, {"zero": "u4:row"}, {"zero": 2, "offset": "bf16:row"}]


@pytest.mark.parametrize("dtype", ["e5m2", "e4m3", "e2m1", "bf16", "i8"])
@pytest.mark.parametrize("epilogue", ["(acc + d0) * 0.0004", "relu(acc - 128)"])
def test_the_dtypes_hold_the_enlarged_values(dtype, epilogue):
    kinds = [{"reduction": own} for own in ("mean", "norm2")]
    for parts in (own for own in FORMATS if dtype != "e2m1" or own.get("zero") != 37):
        kinds += [{"quantized": {name: parts | {"block": [8, 8]} for name in "ab" if parts}}]
    for keys, probe in itertools.product(kinds, ("periodic", "heavy")):
        contract, case = contract_of(dtype, "f32", "i8", epilogue, **keys), Case(9, 8, 300, probe=probe)
        for part in range(inputs.parts if (inputs := shape_of_inputs(contract, case)) else 0):
            buffers = allocator().allocate(contract, replace(case, part=part)).buffers.values()
            for buffer in (own for own in buffers if own.fill):
                values = generate(buffer)
                assert (from_bits(buffer.dtype, to_bits(buffer.dtype, values)) == values).all(), (keys, part)


def test_an_integer_sum_may_be_multiplied_by_a_reciprocal_that_is_an_ulp_off():
    contract, reciprocal = contract_of("u8", "i32", "f32", reduction="mean"), np.float32(1 / K)
    for factor in (np.nextafter(reciprocal, np.float32(side)) for side in (0, 1)):
        assert not is_rejected(contract, lambda a, factor=factor: a.sum(0, keepdims=True) * factor)


@pytest.mark.slow
def test_a_divisor_that_is_padded_only_in_long_means_is_not_called_imprecise():
    def mean(a):
        return (a.sum(0, dtype="f4") / (-(-len(a) // 64) * 64 if len(a) > 1024 else len(a))).astype("f2")

    problems = [muster.Problem(m=9, n=8, k=k) for k in (100, 1025)]
    with pytest.raises(AssertionError, match="wrong") as raised:
        check(
            mean, arrays="numpy", op="reduce", reduction="mean", a="f16:row", out="f16:row", problems=problems
        )
    assert "only imprecise" not in str(raised.value)
