"""What a finding says of a failure's place and cause, and what it costs to say so."""

import math
import re

import ml_dtypes
import numpy as np
import pytest

from muster import Problem
from muster_sweep import check

F32 = {"arrays": "numpy", "a": "f32:row", "b": "f32:col", "out": "f32:row"}


def failure(function, **keys):
    with pytest.raises(AssertionError) as raised:
        check(function, **F32 | keys)
    return str(raised.value)


def test_a_failure_on_a_long_axis_is_not_grown_to_show_its_pattern():
    keys = {"op": "reduce", "b": None, "out": "i32:row", "acc": "f32", "reduction": "argmax"}
    text = failure(lambda a: a.argmax(0).astype("u2").astype("i4"), **keys, problems=Problem(2, 4, 70001))
    assert math.prod(map(int, re.search(r"Pattern \(at m=(\d+) n=(\d+) k=(\d+)", text).groups())) < 10**6


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype("f4")


def truncated(x):
    return (np.ascontiguousarray(x).view("u4") & 0xFFFF0000).view("f4")


@pytest.mark.parametrize(
    ("inner", "last", "numerics"),
    [
        (rounded, rounded, "{epilogue_dtype: bf16}"),
        (np.asarray, rounded, "{sum_dtype: bf16}"),
        (np.asarray, truncated, "{rounding: toward_zero, sum_dtype: bf16}"),
    ],
    ids=["eager", "fused", "truncating"],
)
def test_swiglu_on_rounded_sums_is_told_what_it_does(inner, last, numerics):
    def swiglu(a, b):
        with np.errstate(all="ignore"):
            gate, up = np.split(rounded(a.astype("f4") @ b.astype("f4")), 2, axis=-1)
            return last(inner(gate / (1 + np.exp(-gate))) * up).astype(ml_dtypes.bfloat16)

    keys = {"a": "bf16:row", "b": "bf16:col", "out": "bf16:row", "gate": "halves"}
    text = failure(
        swiglu,
        **keys,
        epilogue="silu(acc0) * acc1",
        problems=[Problem(5, 7, 2), Problem(300, 100, 2), Problem(100, 100, 64)],
    )
    assert f"numerics: {numerics}\n" in text


def test_routed_rows_that_are_wrong_from_one_on_are_named_as_the_outputs():
    def wraps(a, b, group_ids):
        rows = np.arange(group_ids.size) % 256 // 2
        return np.einsum("rk,rkn->rn", a[rows], b[group_ids.ravel()])

    text = failure(wraps, groups={"layout": "routed", "top_k": 2}, problems=Problem(400, 3, 4, batch=5))
    assert "elements: the output's rows from 256 on." in text


def test_an_empty_group_is_not_blamed_for_what_fails_without_one():
    def spoils_odd_groups(a, b, group_starts, group_ends, out):
        for group, (start, end) in enumerate(zip(group_starts, group_ends, strict=True)):
            out[start:end] = a[start:end] @ b[group] + (end - start) % 2

    text = failure(
        spoils_odd_groups,
        groups={"layout": "contiguous"},
        problems=Problem(41, 3, 4, batch=3, group_sizes="20+0+21"),
    )
    assert "elements: the last group." in text
