"""Operands that share a buffer: a call is refused exactly if out shares a byte with an input."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import muster
from support import callable


@pytest.fixture(scope="module")
def call():
    return callable.callers("host")["plain"]


def test_a_call_is_right_if_out_is_apart_and_refused_if_it_is_not(call):
    random, outcomes = np.random.default_rng(0), []
    for _ in range(60):
        batch, m, n, k = random.integers(1, 4, 4)
        layouts = []
        for lines, length in ((m, k), (n, k), (m, n)):
            ld = random.choice([length, 6, 7, 12])
            layouts.append(((batch, lines, length), (4 * max(lines * ld, random.choice([1, 36])), 4 * ld, 4)))
        for _ in range(20):  # All but the first meet a plan that was made for other addresses.
            room = random.integers(-3, 4, 200).astype("f4")
            a, b, out = (
                as_strided(room[8 * random.integers(3) + i * 3 :], *x) for i, x in enumerate(layouts)
            )
            expected = room.copy()
            is_shared = np.shares_memory(out, a) or np.shares_memory(out, b)
            if is_shared:
                with pytest.raises(muster.Unsupported, match="out overlaps"):
                    call(a, b.mT, out=out)
            else:
                as_strided(expected[(out.ctypes.data - room.ctypes.data) // 4 :], *layouts[2])[:] = a @ b.mT
                call(a, b.mT, out=out)
            assert (room == expected).all()
            outcomes.append(is_shared)
    assert 200 < sum(outcomes) < 1000


def test_the_column_blocks_of_one_matrix_are_apart(call):
    whole = np.ones((4096, 16), "f4")
    call(whole[:, :8], np.ones((8, 8), "f4").T, out=whole[:, 8:])
    assert (whole == [1] * 8 + [8] * 8).all()


@pytest.mark.parametrize(
    "strides", [(0, 16, 4), (64, 0, 4), (64, 16, 0), (64, 8, 4), (32, 16, 4), (64, -16, 4)]
)
def test_an_out_that_overlaps_itself_is_refused(call, strides):
    room, a = np.zeros(200, "f4"), np.ones((2, 4, 4), "f4")
    with pytest.raises(muster.Unsupported, match=r"overlap itself|adjacent"):
        call(a, a.mT, out=as_strided(room[100:], (2, 4, 4), strides))
    assert not room.any()
