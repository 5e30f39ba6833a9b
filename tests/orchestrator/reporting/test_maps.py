import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from muster_sweep.diagnosis.patterns import MAX_BANDS, failure_map


@given(
    st.integers(1, 150),
    st.integers(1, 150),
    st.sampled_from([0, 0.0005, 0.02, 0.5, 0.999, 1]),
    st.integers(0, 9),
)
def test_a_cell_says_whether_none_some_or_all_of_it_is_bad(rows, columns, share, seed):
    mask = np.random.default_rng(seed).random((2, rows, columns, 1)) < share
    found, bad = failure_map(mask, None, "m=1"), mask.any(axis=(0, 3))
    down, across = found.row_edges, found.column_edges
    assert (down[0], down[-1], across[0], across[-1]) == (0, rows, 0, columns)
    assert len(found.cells) == len(down) - 1 <= MAX_BANDS and len(across) - 1 <= MAX_BANDS
    row = seed * len(found.cells) // 10
    for column, digit in enumerate(found.cells[row]):
        cell = bad[down[row] : down[row + 1], across[column] : across[column + 1]]
        assert cell.size and (digit == "0", digit == "9") == (not cell.any(), cell.all())


def test_a_regular_pattern_is_exact_at_any_size():
    mask = np.zeros((1, 1500, 1300, 1), bool)
    mask[:, 1408:, 1299] = True
    found = failure_map(mask, (128, 256, 64), "m=1500,n=1300")
    assert (found.row_edges, found.column_edges) == ((0, 1408, 1500), (0, 1299, 1300))
    assert (found.cells, found.tile) == (("00", "09"), (128, 256))
