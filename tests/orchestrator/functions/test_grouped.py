"""`check` with groups, gates, more outputs and reductions."""

import pytest

from muster import Problem
from muster_sweep import check

pytestmark = pytest.mark.slow
F32 = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "level": "quick", "target": "host"}
ROW_SUMS = {"outputs": {"sums": {"type": "f32:per_row"}}}


@pytest.mark.parametrize("arrays", ["numpy", "torch", "jax"])
def test_a_routed_and_gated_function_returns_its_outputs_in_order(arrays):
    def experts(a, b, group_ids, m, n):
        sums = (a[:, None, None] @ b[group_ids].reshape(m, 2, -1, 2 * n)).reshape(2 * m, -1)
        out = sums[:, :n] * sums[:, n:]
        return out, out.sum(1)

    pytest.importorskip(arrays, reason=f"needs {arrays}, which ci/run installs")
    keys = {"groups": {"layout": "routed", "top_k": 2}, "gate": "halves", "epilogue": "acc0 * acc1"}
    keys |= ROW_SUMS | {"level": "default", "problems": [Problem(m=5, n=3, k=4, groups=4)]}
    assert check(experts, arrays=arrays, **F32 | keys).verdict == "passed"


def test_a_function_may_write_one_output_and_return_the_other():
    def gemm(a, b, out):
        out[:] = a @ b
        return out.sum(1)

    assert check(gemm, arrays="numpy", **F32 | ROW_SUMS).verdict == "passed"
    with pytest.raises(AssertionError, match="it returned 1 values, but its outputs are: out, sums"):
        check(lambda a, b: a @ b, arrays="numpy", **F32 | ROW_SUMS)


def test_a_maximum_that_starts_at_zero_fails_at_the_quick_level():
    keys = F32 | {"op": "reduce", "b": None, "reduction": "max"}
    assert check(lambda a: a.max(0), arrays="numpy", **keys).verdict == "passed"
    with pytest.raises(AssertionError, match="is 0; expected -"):
        check(lambda a: a.max(0, initial=0), arrays="numpy", **keys)


def row_max(start=-float("inf"), skipped=slice(0)):
    def gemm(a, b):
        out = a @ b
        seen = out.copy()
        seen[:, skipped] = -float("inf")
        return out, seen.max(1, initial=start)

    return gemm


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (row_max(start=-1e30), {"k": 1}),
        (row_max(skipped=slice(4095, -1, 4096)), {"k": 2}),
        (row_max(skipped=slice(4096, -4096)), {"k": 2}),
    ],
    ids=["large start", "last of each chunk", "middle chunks"],
)
def test_a_row_maximum_that_overlooks_some_values_fails(function, sizes):
    keys = F32 | {"level": "default", "problems": Problem(**sizes), "work_limit": 50_000}
    keys["outputs"] = {"largest": {"type": "f32:per_row", "reduction": "max"}}
    assert check(row_max(), arrays="numpy", **keys).verdict == "passed"
    with pytest.raises(AssertionError, match=r"largest\[\d+, 0\] is"):
        check(function, arrays="numpy", **keys)
