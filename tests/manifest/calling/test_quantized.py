"""Calls on quantised, packed, prepared and broadcast operands."""

import copy
import pickle
import weakref
from functools import partial

import numpy as np
import pytest

import muster
from muster.cli.main import main
from support.commands import QUANTIZED

M, N, K = 3, 10, 20


@pytest.fixture(scope="module")
def manifest():
    return muster.Manifest.load([QUANTIZED])


def whole(shape, low=-4, high=5, dtype="f4", order="C"):
    return np.asarray(np.random.default_rng(shape).integers(low, high, shape), dtype, order)


def blockwise():
    a, b = whole((M, K), dtype="i1"), whole((K, N), dtype="i1", order="F")
    scale_a, scale_b = whole((M + 1, 2), order="F")[:M], whole((2, 2), 1, order="F")
    scales = scale_b.repeat(16, 0).repeat(8, 1)[:K, :N]
    return (a, b, scale_a, scale_b), (a * scale_a.repeat(16, 1)[:, :K]) @ (b * scales)


def nibbles():
    a, b = whole((2, M, K)), whole((K, N), 0, 16, "u1")
    scale, zero, offset = whole((1, N), 1), whole((1, N), 0, 16, "u1"), whole((1, N))
    pairs = np.asfortranarray(b[::2] | b[1::2] << 4)
    return (a, pairs, scale, zero, offset), a @ ((b.astype("f4") - zero) * scale + offset)


def shuffled():
    a, b = whole((M, K - 1)), whole((K - 1, N))
    return (a, np.pad(b, ((0, 1), (0, 6))).reshape(5, 4, 2, 8).transpose(2, 0, 3, 1).copy()), a @ b


def compressed():
    a, b = whole((M, K)), whole((K, N), order="F")
    b[::4] = b[3::4] = 0
    return (a, b), a @ b


def called(function, inputs, like):
    return function(*inputs, out=np.full(like.shape, np.nan, "f4"))


@pytest.mark.parametrize("make", [blockwise, nibbles, shuffled, compressed])
def test_a_call_computes_what_the_contract_says(manifest, make):
    inputs, expected = make()
    assert (called(muster.Caller(manifest.get(make.__name__)), inputs, expected) == expected).all()


@pytest.mark.parametrize(
    ("make", "index", "spoil", "message"),
    [
        (blockwise, 3, lambda x: x[:1].copy(), "scale_b has 1 x 2 elements, not 2 x 2"),
        (blockwise, 3, lambda x: x.astype("f2"), "scale_b is float16, and must be float32"),
        (blockwise, 2, np.ascontiguousarray, "scale_a has strides"),
        (nibbles, 2, lambda x: np.stack([x, x]), "one matrix for all batches"),
        (shuffled, 1, lambda x: x.ravel()[1:], "b has 319 elements, and must have 320"),
        (shuffled, 1, lambda x: x.T, "must be a contiguous array"),
    ],
)
def test_a_wrong_array_is_refused(manifest, make, index, spoil, message):
    inputs, expected = make()
    spoilt = [spoil(array) if i == index else array for i, array in enumerate(inputs)]
    with pytest.raises(muster.Unsupported, match=message):
        called(muster.Caller(manifest.get(make.__name__)), spoilt, expected)


def test_prepare_runs_in_every_call_that_is_not_given_its_result(manifest):
    (a, b), expected = compressed()
    caller, out = muster.Caller(manifest.get("compressed")), np.zeros((M, N), "f4")
    with_old_values = partial(caller, prepared=caller.prepare(a, b, out=out))
    assert not out.any()
    b *= 2
    assert (called(caller, (a, b), out) == 2 * expected).all()
    assert (called(with_old_values, (a[:1].copy(), b), out[:1]) == expected[:1]).all()
    assert (called(with_old_values, (a, b.copy("F")), out) == 2 * expected).all()
    assert (called(caller, (a, b), out) == 2 * expected).all()
    with pytest.raises(muster.Unsupported, match="what `prepare` returned"):
        caller(a, b, out=out, prepared=b)


def test_a_copy_of_a_prepared_result_outlives_it(manifest):
    (a, b), expected = compressed()
    caller, out = muster.Caller(manifest.get("compressed")), np.zeros((M, N), "f4")
    prepared = caller.prepare(a, b, out=out)
    copies = {copy.copy(prepared): 1, copy.deepcopy(prepared): 2, pickle.loads(pickle.dumps(prepared)): 2}
    del prepared
    b *= 2
    caller.prepare(a, b, out=out)  # It would take the memory if that had been freed.
    for own, factor in copies.items():
        assert (caller(a, b, out=out, prepared=own) == factor * expected).all()


@pytest.mark.slow
def test_a_prepared_tensor_that_pytorch_has_changed_is_prepared_again(manifest):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    inputs, expected = compressed()
    a, b, out = map(torch.from_numpy, (*inputs, np.zeros((M, N), "f4")))
    caller = muster.Caller(manifest.get("compressed"))
    prepared = caller.prepare(a, b, out=out)
    inputs[1][:] *= 3  # PyTorch does not see this, so the result shows whether the steps ran.
    a *= 2
    assert (caller(a, b, out=out, prepared=prepared).numpy() == 2 * expected).all()
    b.T[:] *= 5
    assert (caller(a, b, out=out, prepared=prepared).numpy() == 30 * expected).all()
    b = b.clone()
    prepared, memory = caller.prepare(a, b, out=out), weakref.ref(b.untyped_storage())
    b.data = b.clone()
    assert memory() is not None  # So no other weights can get its address.
    with torch.inference_mode():
        b = b.clone()
        assert (caller(a, b, out=out, prepared=caller.prepare(a, b, out=out)).numpy() == 30 * expected).all()


@pytest.mark.slow
def test_timed_winners_are_called_through_a_selection(tmp_path, capsys):
    run, path = str(tmp_path / "run"), str(tmp_path / "selection.json")
    names = ["--name", "blockwise", "--name", "compressed"]
    assert main(["bench", str(QUANTIZED), *names, "--m", "3", "--n", "10", "--k", "20", "--run", run]) == 0
    assert main(["select", run, "-o", path, "--accept-noise"]) == 0
    assert "sparse={b: 2:4}" in capsys.readouterr().out
    inputs, expected = blockwise()
    assert (called(muster.Selection(path), inputs, expected) == expected).all()
    (a, b), expected = compressed()
    selection = muster.Selection(path, where="sparse")
    prepared = selection.prepare(a, b, out=expected.copy())
    b[:] = 0
    assert (called(partial(selection, prepared=prepared), (a, b), expected) == expected).all()
