"""Known and random sparse matrices."""

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from adjoin.sparse import CSR

TRIDIAGONAL = np.int32([0, 1, 0, 1, 2, 1, 2, 3, 2, 3]), np.int32([0, 2, 5, 8, 10])
S = np.array([4.0, -1, -1, 4, -1, -1, 4, -1, -1, 4])
N = np.array([5.0, -1, -2, 4, -1, -2, 4, -1, -2, 3])


def from_dense(rows):
    return CSR.from_scipy(scipy.sparse.csr_array(np.array(rows)))


def scattered(rng, rows, columns, usual, dtype=np.float64, index=np.int32):
    """Rows of uneven lengths, out of order and with repeats."""
    lengths = np.where(rng.random(rows) < 0.6, usual, rng.integers(0, 2 * usual + 1, rows))
    row_ptr = np.cumsum([0, *lengths]).astype(index)
    col_idx = rng.integers(0, columns, row_ptr[-1], index)
    return CSR(rng.standard_normal(row_ptr[-1]).astype(dtype), col_idx, row_ptr, (rows, columns))


def assert_same_entries(actual, expected):
    expected = expected.tocsr()
    expected.sum_duplicates()
    assert actual.shape == expected.shape
    assert_array_equal(actual.row_ptr, expected.indptr)
    assert_array_equal(actual.col_idx, expected.indices)
    assert_allclose(actual.values, expected.data, 1e-12, 1e-12)
