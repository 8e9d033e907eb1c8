"""Sparse matrices against SciPy, NumPy and known answers."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import spsolve

import adjoin as aj
from adjoin import sparse
from adjoin.sparse import CSR
from sparse_matrices import TRIDIAGONAL, N, S, assert_same_entries, from_dense, scattered

# Products


@pytest.mark.parametrize(
    ("rows", "columns", "usual", "width", "dtype", "index"),
    [
        (1, 1, 2, (), np.float64, np.int32),
        (5003, 701, 5, (), np.float64, np.int32),
        (131, 997, 70, (), np.float32, np.int64),
        (67, 45, 3, (1,), np.float32, np.int32),
        (67, 45, 3, (3,), np.float64, np.int64),
        (301, 45, 20, (83,), np.float32, np.int32),
    ],
)
@pytest.mark.software_cases(2)
def test_products_and_their_gradients(rows, columns, usual, width, dtype, index, device, rng):
    a = scattered(rng, rows, columns, usual, dtype, index)
    x, weights = (rng.standard_normal((n, *width)).astype(dtype) for n in (columns, rows))

    def with_gradients(a, x):
        y, pull_back = aj.vjp(lambda a, x: 2 * (a @ x) + weights, a, x)
        return y, pull_back(weights / 2)

    y, (da, dx) = aj.jit(with_gradients, device=device)(a, x)
    reference, tolerance = a.to_scipy(), 500 * np.finfo(dtype).eps
    assert_allclose(y, 2 * (reference @ x) + weights, tolerance, tolerance)
    assert_allclose(dx, reference.T @ weights, tolerance, tolerance)
    owners = np.repeat(np.arange(rows), np.diff(reference.indptr))
    expected = (weights[owners] * x[reference.indices]).sum(tuple(range(1, x.ndim)))
    assert_allclose(da.values, expected, tolerance, tolerance)
    assert_array_equal(da.col_idx, a.col_idx)
    assert_array_equal(da.row_ptr, a.row_ptr)


@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (3, 0), (0, 0)])
def test_a_matrix_with_no_entries(shape, device):
    a = aj.device_put(CSR.from_scipy(scipy.sparse.csr_array(shape)), device)
    x = np.ones(shape[1])
    assert_array_equal(a @ x, np.zeros(shape[0]))
    assert_array_equal(aj.grad(lambda x: aj.sum(a @ x))(x), np.zeros(shape[1]))
    assert_array_equal((a.T @ a).to_dense(), np.zeros((shape[1], shape[1])))
    assert_array_equal(a.diagonal(), np.zeros(min(shape)))


@pytest.mark.parametrize(("rows", "columns", "usual"), [(301, 45, 20), (45, 301, 70), (9, 9, 3)])
def test_the_diagonal_is_one_walk_that_ignores_other_entries(rows, columns, usual, device, rng):
    a = scattered(rng, rows, columns, usual)
    matrix = a.to_scipy()
    expected = matrix.diagonal()
    values, col_idx, row_ptr = (np.array(part) for part in (a.values, a.col_idx, a.row_ptr))
    values[col_idx != np.repeat(np.arange(rows), np.diff(row_ptr))] = np.nan
    diagonal = aj.jit(CSR.diagonal, device=device)
    a = CSR(values, col_idx, row_ptr, (rows, columns))
    assert_allclose(diagonal(a).to_device("cpu"), expected, 1e-13, 1e-13)
    assert f"{len(values)}]" not in diagonal.explain(a), "nothing is stored for each entry"


def test_an_absent_entry_ignores_infinity(device):
    a = aj.device_put(from_dense([[1.0, 0], [0, 0], [2, 3]]), device)
    assert_array_equal(a @ np.array([1, np.inf]), [1, 0, np.inf])


def test_a_known_pattern_is_checked_and_transposed_ahead_of_runs(device, rng):
    a = scattered(rng, 600, 600, 4)
    gradient = aj.jit(
        aj.grad(lambda v, x: aj.sum(aj.sin(a.with_values(v) @ x)), (0, 1)), device=device
    )
    steps = gradient.profile(a.values, np.ones(600)).steps
    assert all("kernel," in step.place and "scatter" not in step.description for step in steps)
    assert len(steps) <= 4


def test_a_loop_checks_its_pattern_once(rng):
    a = scattered(rng, 50, 50, 4)

    def power(a, x):
        return aj.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, a.T @ c[1]), (0, x))[1]

    x, reference = rng.standard_normal(50), a.to_scipy().T
    assert_allclose(aj.jit(power)(a, x), reference @ (reference @ (reference @ x)), 1e-12, 1e-12)
    outside = " ".join(step.description for step in aj.jit(power).profile(a, x).steps)
    assert "csr_check" in outside
    assert "csr_transpose_pattern" in outside


def test_batches_of_patterns(device, rng):
    members = [CSR(rng.uniform(1, 2, 6), [0, c, 1, 0, 2, 1], [0, 2, 4, 6], (3, 3)) for c in (0, 2)]
    stacked = [np.stack([getattr(a, name) for a in members]) for name in ("values", "col_idx")]
    x = rng.standard_normal(3)

    def results(values, col_idx):
        a = CSR(values, col_idx, [0, 2, 4, 6], (3, 3))
        return a.T @ x, aj.grad(lambda x: aj.sum(sparse.solve(a, x)))(x)

    products, gradients = aj.jit(aj.vmap(results), device=device)(*stacked)
    for a, product, gradient in zip(members, products, gradients, strict=True):
        assert_allclose(product, a.to_scipy().T @ x, 1e-13)
        assert_allclose(gradient, spsolve(a.to_scipy().T, np.ones(3)), 1e-12)


@pytest.mark.parametrize(
    ("col_idx", "row_ptr", "message"),
    [
        ([0, 1, 3, 2], [0, 2, 2, 4], "row 2 has the column index 3"),
        ([0, -1, 1, 2], [0, 1, 2, 4], "row 1 has the column index -1"),
        ([0, 1, 2**32, 2], [0, 2, 3, 4], "row 1 has the column index 4294967296"),
        ([0, 1, 1, 2], [0, 3, 2, 4], "row 1 ends before it starts"),
        ([0, 1, 1, 2], [0, 2**40, 3, 4], "row 1 ends before it starts"),
        ([0, 1, 1, 2], [1, 2, 3, 4], "row 0 to start at 0"),
        ([0, 1, 1, 2], [0, 2, 3, 9], "row 2, to end at 4"),
    ],
)
def test_a_malformed_pattern_names_its_row(col_idx, row_ptr, message, device):
    a, x = aj.device_put((CSR(np.ones(4), col_idx, row_ptr, (3, 3)), np.ones(3)), device)
    for use in (lambda: a @ x, lambda: a.T, lambda: a @ a, lambda: sparse.solve(a, x), a.to_scipy):
        with pytest.raises(aj.IndexError, match=message):
            use()
    with pytest.raises(aj.IndexError, match=message):
        aj.jit(lambda x: a @ x)(x)


def test_operands_that_do_not_fit():
    a = CSR(S, *TRIDIAGONAL, (4, 4))
    for error, message, attempt in [
        (aj.ShapeError, "one more element", lambda: CSR(S, *TRIDIAGONAL, (5, 4))),
        (aj.ShapeError, "a value for each", lambda: a.with_values(S[1:])),
        (aj.ShapeError, "shape of a matrix", lambda: CSR(S, *TRIDIAGONAL, (4, -4))),
        (aj.DTypeError, "f32 or f64", lambda: a.with_values(S.astype(np.float16))),
        (aj.DTypeError, "i32 or i64", lambda: CSR(S, S, TRIDIAGONAL[1], (4, 4))),
        (aj.ShapeError, "of 4 rows", lambda: a @ np.ones(5)),
        (aj.ShapeError, "square", lambda: sparse.factorize(CSR(S, *TRIDIAGONAL, (4, 5)))),
        (aj.DTypeError, "from_scipy", lambda: sparse.solve(a.to_scipy(), np.ones(4))),
        (aj.ArgumentError, "expected a size", lambda: aj.jit(lambda a: a @ a)(a)),
        (aj.IndexError, "26 products", lambda: sparse.matmul(a, a, size=25)),
        (aj.IndexError, "row 2 and column 1", lambda: CSR.from_triplets([1.0], [2], [1], (2, 2))),
        (
            aj.IndexError,
            "row 0 differs",
            lambda: sparse.transpose_values(a, a.col_idx[::-1], a.row_ptr),
        ),
    ]:
        with pytest.raises(error, match=message):
            attempt()


# Structure


def test_known_transpositions(device):
    pattern = sparse.csr_transpose_pattern(*TRIDIAGONAL, (4, 4))
    turn = aj.jit(
        lambda v: sparse.transpose_values(CSR(v, *TRIDIAGONAL, (4, 4)), *pattern), device=device
    )
    assert_array_equal(turn(S), S)
    assert_array_equal(turn(N), [5, -2, -1, 4, -2, -1, 4, -2, -1, 3])
    assert_array_equal(aj.jit(aj.grad(lambda v: aj.sum(turn(v))), device=device)(N), np.ones(10))

    a = aj.device_put(from_dense([[0, 1, 2], [3, 0, 4]]), device)
    col_idx, row_ptr = sparse.csr_transpose_pattern(a.col_idx, a.row_ptr, a.shape)
    for turned in (
        a.T,
        CSR(sparse.transpose_values(a, col_idx, row_ptr), col_idx, row_ptr, (3, 2)),
    ):
        assert_array_equal(turned.values, [3, 1, 2, 4])
        assert_array_equal(turned.col_idx, [1, 0, 0, 1])
        assert_array_equal(turned.row_ptr, [0, 1, 2, 4])


def test_sparse_products_and_assembly_have_each_entry_once(device, rng):
    a, p = scattered(rng, 41, 41, 4), scattered(rng, 41, 13, 2, index=np.int64)
    coarse = aj.jit(lambda v: p.T @ a.with_values(v) @ p, device=device)(a.values)
    assert_same_entries(coarse, p.to_scipy().T @ a.to_scipy() @ p.to_scipy())

    values, places = rng.standard_normal(300), (rng.integers(0, 17, 300), rng.integers(0, 9, 300))
    expected = scipy.sparse.coo_array((values, places), (17, 9))
    assert_same_entries(
        CSR.from_triplets(aj.device_put(values, device), *places, (17, 9)), expected
    )


def test_scipy_matrices_of_any_format_are_copied():
    dense = np.array([[0, 1, 2], [3, 0, 4]])
    for kind in (scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.dok_array):
        for dtype, wanted in ((np.int16, aj.float64), (np.float32, aj.float32)):
            given = kind(dense.astype(dtype))
            a = CSR.from_scipy(given)
            given *= 2
            assert a.dtype is wanted
            assert_array_equal(a.to_scipy().toarray(), dense)


def test_a_matrix_is_a_tree_whose_derivatives_share_its_pattern(device):
    a, direction = (CSR(v, *TRIDIAGONAL, (4, 4)) for v in (N, S))

    def loss(a):
        return aj.sum(a.values**3)

    def derivatives(a, direction):
        pushed = aj.linearize(lambda a: a.T, a)[1](direction)
        return (
            aj.grad(loss)(a),
            aj.hvp(loss, a, direction),
            aj.jvp(lambda a: a.T, [a], [direction])[1],
            pushed,
        )

    for compute in (derivatives, aj.jit(derivatives, device=device)):
        for actual, values in zip(compute(a, direction), (3 * N**2, 6 * N * S, S, S), strict=True):
            assert_same_entries(actual, a.with_values(values).to_scipy())
