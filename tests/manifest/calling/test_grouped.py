"""Calls with groups, gates, more outputs and reductions."""

import re

import numpy as np
import pytest

import muster
from support.commands import GROUPED, printed

N, K = 4, 6


@pytest.fixture(scope="module")
def caller():
    manifest = muster.Manifest.load([GROUPED])
    return lambda name: muster.Caller(manifest.get(name))


def whole(*shape):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype("f4")


def weights(n=N):
    return whole(3, n, K).swapaxes(1, 2)


def table(*values):
    return np.array(values, "i4")


def test_contiguous_groups_take_a_bias_for_each(caller):
    a, b, bias, ids = whole(5, K), weights(), whole(3, N), [0, 0, 2, 2, 2]
    out = caller("contiguous")(a, b, bias, group_ends=table(2, 2, 5), out=np.empty((5, N), "f4"))
    assert (out == np.einsum("mk,mkn->mn", a, b[ids]) + bias[ids]).all()


def test_masked_groups_take_their_largest_size(caller):
    a, b, out = whole(3, 2, K), weights(), np.zeros((3, 2, N), "f4")
    caller("masked")(a, b, group_sizes=table(1, 0, 2), max_group_size=2, out=out)
    assert (out == a @ b * (np.arange(2) < table(1, 0, 2)[:, None])[..., None]).all()
    with pytest.raises(muster.Unsupported, match="it takes max_group_size"):
        caller("masked")(a, b, group_sizes=table(1, 0, 2), out=out)


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_routed_ids_may_have_a_row_for_each_token(caller, shape):
    a, b, ids = whole(2, K), weights(2 * N), table(2, 0, 1, 2)
    out = caller("routed")(a, b, group_ids=ids.reshape(shape), out=np.empty((4, N), "f4"))
    sums = np.einsum("mk,mkn->mn", a.repeat(2, 0), b[ids])
    assert (out == np.maximum(sums[:, ::2], 0) * sums[:, 1::2]).all()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({}, "it takes group_ends"),
        ({"group_end": table(2, 2, 5)}, "did you mean 'group_ends'"),
        ({"group_ends": table(2, 5)}, "group_ends has 2 elements, and must have 3"),
        ({"group_ends": np.array([2, 2, 5])}, "group_ends is int64, and must be int32"),
    ],
)
def test_a_wrong_table_is_refused(caller, tables, message):
    with pytest.raises(muster.Unsupported, match=message):
        caller("contiguous")(whole(5, K), weights(), whole(3, N), out=np.empty((5, N), "f4"), **tables)


def test_outputs_are_named_and_cleared(caller):
    a, b, total, best = whole(5, K), weights()[0], np.ones(N, "f4"), np.empty(5, "i4")
    caller("statistics")(a, b, total=total, best=best)
    assert (total == (a @ b).sum(0)).all() and (best == (a @ b).argmax(1)).all()
    with pytest.raises(muster.Unsupported, match="the output best is missing"):
        caller("statistics")(a, b, total=total)
    with pytest.raises(muster.Unsupported, match="overlaps"):
        caller("statistics")(a, b, total=best[:N].view("f4"), best=best)


@pytest.mark.slow
def test_bench_counts_real_rows_and_its_winners_can_be_called(tmp_path, capsys):
    run, path = tmp_path / "run", tmp_path / "selection.json"
    sizes = ["--m", 50, "--n", N, "--k", K, "--group-sizes", "1+0+2"]
    printed(capsys, "bench", GROUPED, "--name", "masked", *sizes, "--run", run)
    assert re.search(rf'"flops": ?{2 * 3 * N * K}\b', (run / "bench.jsonl").read_text())
    printed(capsys, "select", run, "-o", path, "--accept-noise")
    a, b, out = whole(3, 2, K), weights(), np.zeros((3, 2, N), "f4")
    muster.Selection(path)(a, b, group_sizes=table(2, 2, 2), max_group_size=2, out=out)
    assert (out == a @ b).all()
