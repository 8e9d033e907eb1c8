"""Sparse matrices and direct solves against SciPy, NumPy and known answers."""

import gc
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import spsolve

import adjoin as aj
from adjoin import sparse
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


def poisson(side, rng=None):
    """With a generator, the conductivities are random."""
    step = scipy.sparse.eye_array(side + 1, side) - scipy.sparse.eye_array(side + 1, side, k=-1)
    same = scipy.sparse.eye_array(side)
    edges = scipy.sparse.vstack([scipy.sparse.kron(step, same), scipy.sparse.kron(same, step)])
    weights = np.ones(edges.shape[0]) if rng is None else rng.uniform(0.5, 2, edges.shape[0])
    return (edges.T @ scipy.sparse.diags_array(weights) @ edges).tocsr()


class Counted:
    """The orderings, Cholesky and LU factorisations, and live factors added since its making."""

    def __init__(self):
        gc.collect()
        self._start = sparse.direct_solve_counts()

    def __call__(self):
        gc.collect()
        return tuple(np.subtract(sparse.direct_solve_counts(), self._start))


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


def assert_same_entries(actual, expected):
    expected = expected.tocsr()
    expected.sum_duplicates()
    assert actual.shape == expected.shape
    assert_array_equal(actual.row_ptr, expected.indptr)
    assert_array_equal(actual.col_idx, expected.indices)
    assert_allclose(actual.values, expected.data, 1e-12, 1e-12)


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


# Direct solves


def test_known_solutions_and_gradients(device):
    given = np.array([3.0, 1, 1, 3, 1]), np.int32([0, 1, 0, 1, 0]), np.int32([0, 3, 5])
    copies = [part.copy() for part in given]
    a = CSR(*given, (2, 2))
    solve = aj.jit(sparse.solve, device=device)
    gradients = aj.jit(aj.grad(lambda a, b: aj.sum(sparse.solve(a, b)), (0, 1)), device=device)
    assert_allclose(solve(a, np.array([6.0, 7])), [1, 2], 1e-14)
    assert_allclose(
        gradients(a, np.array([6.0, 7]))[0].values, -np.array([2, 4, 2, 6, 3]) / 11, 1e-14
    )
    assert_allclose(gradients(a, np.zeros(2))[1], np.array([2, 3]) / 11, 1e-14)
    for part, copy in zip(given, copies, strict=True):
        assert_array_equal(part, copy)
    assert_allclose(solve(from_dense([[2, 1], [1, 0]]), np.array([4.0, 1])), [1, 2], 1e-14)
    assert_allclose(gradients(from_dense([[2, 5], [0, 1]]), np.ones(2))[1], [0.5, -1.5], 1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["definite", "indefinite", "nonsymmetric", "no diagonal"])
def test_solves_of_each_kind(kind, dtype, device, rng):
    matrix = poisson(13, rng)
    if kind == "indefinite":
        matrix = matrix - 1.5 * scipy.sparse.eye_array(169)
    elif kind != "definite":
        matrix = matrix + scattered(rng, 169, 169, 1).to_scipy() / 4
    if kind == "no diagonal":
        matrix = matrix[rng.permutation(169)]
    a, b = CSR.from_scipy(matrix.astype(dtype)), rng.standard_normal((169, 3)).astype(dtype)
    counted = Counted()
    factors = sparse.factorize(aj.device_put(a, device))
    exact, tolerance = a.to_scipy().astype(np.float64), 1e-10 if dtype == np.float64 else 1e-4
    assert_allclose(factors.solve(b), spsolve(exact, b), tolerance, tolerance)
    assert_allclose(factors.solve(b, transposed=True), spsolve(exact.T, b), tolerance, tolerance)
    assert counted()[1:] == ((1, 0, 1) if kind == "definite" else (0, 1, 1))
    del factors
    assert counted()[3] == 0


def definite_matrix(kind, rng):
    if kind == "grid":
        return poisson(47, rng)
    if kind == "blocks":
        return scipy.sparse.block_diag([poisson(side, rng) for side in (1, 2, 21, 3, 9)], "csr")
    size, usual = {"dense": (203, 150), "random": (701, 2), "diagonal": (5, 0)}[kind]
    half = scattered(rng, size, size, usual).to_scipy()
    symmetric = half + half.T
    return (symmetric + scipy.sparse.diags_array(abs(symmetric).sum(1) + 1)).tocsr()


@pytest.mark.parametrize("kind", ["grid", "blocks", "dense", "random", "diagonal"])
def test_cholesky_factors_of_any_shape_are_the_same_for_any_threads(kind, rng):
    matrix = definite_matrix(kind, rng)
    a, b = CSR.from_scipy(matrix), rng.standard_normal(matrix.shape[0])
    counted = Counted()
    alone, shared = (np.asarray(aj.jit(sparse.solve, threads=n)(a, b)) for n in (1, 3))
    assert counted()[1:3] == (2, 0)
    assert_array_equal(alone, shared)
    assert_allclose(alone, spsolve(matrix, b), 1e-11, 1e-11)


def test_a_matrix_that_only_its_last_pivot_shows_to_be_indefinite_goes_to_lu(rng):
    matrix = poisson(47)
    least = 8 * np.sin(np.pi / 96) ** 2
    matrix = (matrix - 1.01 * least * scipy.sparse.eye_array(47**2)).tocsr()
    b, counted = rng.standard_normal(47**2), Counted()
    assert_allclose(sparse.solve(CSR.from_scipy(matrix), b), spsolve(matrix, b), 1e-8, 1e-8)
    assert counted()[1:3] == (0, 1)


def test_second_derivatives_at_a_symmetric_matrix_vary_each_entry_alone(device, rng):
    b, direction = rng.standard_normal(4), rng.standard_normal(10)

    def loss(values):
        return aj.sum(sparse.solve(CSR(values, *TRIDIAGONAL, (4, 4)), b) ** 3)

    gradient = aj.jit(aj.grad(loss), device=device)
    expected = (gradient(S + 1e-6 * direction) - gradient(S - 1e-6 * direction)) / 2e-6
    assert_allclose(
        aj.jit(lambda v: aj.hvp(loss, v, direction), device=device)(S), expected, 1e-6, 1e-9
    )


def test_one_ordering_for_a_pattern_and_one_factorisation_for_its_values(device, rng):
    a, b = CSR.from_scipy(poisson(11)), rng.standard_normal(121)

    def loss(values):
        return aj.sum(sparse.solve(a.with_values(values), b) ** 2)

    counted = Counted()
    product = aj.jit(lambda v: aj.hvp(loss, v, v), device=device)
    expected = [product(a.values * scale) for scale in (1, 2, 3)]
    assert counted() == (1, 3, 0, 0)

    _, newton = aj.linearize(aj.grad(loss), aj.device_put(a.values, device))
    for scale in (1, 2, 3):
        assert_allclose(newton(a.values * scale), expected[0] * scale, 1e-10)
    assert_allclose(aj.jit(newton)(a.values), expected[0], 1e-10)
    assert counted() == (1, 4, 0, 1)
    del newton
    assert counted() == (1, 4, 0, 0)


def test_a_captured_matrix_is_factored_once(device, rng):
    a = CSR.from_scipy(poisson(5, rng))
    counted = Counted()
    steps = aj.jit(
        aj.grad(lambda x: aj.sum(aj.fori_loop(0, 3, lambda _, x: sparse.solve(a, x), x) ** 2)),
        device=device,
    )
    hessian = 2 * np.linalg.matrix_power(a.to_scipy().toarray(), -6)
    for x in rng.standard_normal((2, 25)):
        assert_allclose(steps(x), hessian @ x, 1e-10)
    assert counted()[1:] == (1, 0, 1)
    del steps
    assert counted()[3] == 0


def test_a_loop_keeps_each_steps_factors_for_its_gradient(device, rng):
    a, b = CSR(N, *TRIDIAGONAL, (4, 4)), rng.standard_normal(4)

    def loss(scales):
        x = aj.scan(lambda x, s: (sparse.solve(a.with_values(s * N), x), None), b, scales)[0]
        return aj.sum(x)

    scales, counted = np.array([1.5, 2, 3]), Counted()
    value, gradient = aj.jit(aj.value_and_grad(loss), device=device)(scales)
    assert_allclose(gradient, -np.asarray(value) / scales, 1e-12)
    assert counted()[1:] == (0, 3, 0)


def test_a_factorisation_with_other_values_is_not_stale():
    factors = sparse.factorize(CSR(S, *TRIDIAGONAL, (4, 4)))
    factors.matrix = factors.matrix.with_values(N)
    assert_allclose(
        factors.solve(np.ones(4)), spsolve(factors.matrix.to_scipy(), np.ones(4)), 1e-14
    )


def test_threads_share_an_ordering(rng):
    matrices, b = [poisson(17, rng) for _ in range(8)], np.ones(289)
    solve, counted = aj.jit(sparse.solve), Counted()
    with ThreadPoolExecutor(4) as pool:
        solutions = list(pool.map(lambda matrix: solve(CSR.from_scipy(matrix), b), matrices))
    for matrix, x in zip(matrices, solutions, strict=True):
        assert_allclose(x, spsolve(matrix, b), 1e-11)
    assert counted() == (1, 8, 0, 0)


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ([[1, 0, 0], [0, 0, 0], [0, 0, 1]], "1"),
        ([[1, 0, 0], [0, 1, 2], [0, 2, 4]], "[12]"),
        ([[1, 0, 0], [3, 0, 0], [1, 1, 1]], "[01]"),
        ([[0.1, 0, 0.3], [0, 5, 0], [0.3, 0, 0.9]], "[02]"),
        ([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]], "[012]"),
    ],
)
def test_a_singular_matrix_names_a_row(rows, named, device):
    counted = Counted()
    with pytest.raises(aj.ArgumentError, match=f"singular: row {named} "):
        sparse.solve(aj.device_put(from_dense(rows), device), np.ones(3))
    assert counted()[3] == 0


def test_a_problem_without_a_boundary_is_singular_but_a_badly_scaled_one_is_not(rng):
    matrix = poisson(20, rng)
    floating = matrix - scipy.sparse.diags_array(matrix.sum(1))
    with pytest.raises(aj.ArgumentError, match="singular"):
        sparse.solve(CSR.from_scipy(floating), np.ones(400))
    scales = scipy.sparse.diags_array(10 ** rng.uniform(-12, 12, 400))
    x = sparse.solve(CSR.from_scipy(scales @ matrix @ scales), scales @ np.ones(400))
    assert_allclose(scales @ np.asarray(x), spsolve(matrix, np.ones(400)), 1e-10)
    assert_allclose(sparse.solve(from_dense([[1, 1], [1, 1 + 2**-40]]), [0, 2**-40]), [-1, 1])


def test_a_row_or_a_column_that_depends_on_two_others_is_singular(rng):
    for size in range(3, 40):
        dense = rng.integers(-3, 4, (size, size)) * (rng.random((size, size)) < 0.4)
        dense += np.diag(rng.integers(1, 5, size))
        dense[0] = 3 * dense[1] - 7 * dense[2]
        for singular in (dense, dense.T, dense @ dense.T):
            with pytest.raises(aj.ArgumentError, match="singular"):
                sparse.solve(from_dense(singular), np.ones(size))


@pytest.mark.parametrize(("row_power", "column_power"), [(1, 0), (0, 1), (1, 1)])
def test_units_do_not_make_a_matrix_singular(row_power, column_power, rng):
    matrix, x = poisson(12, rng), rng.standard_normal(144)
    units = 10 ** rng.uniform(-25, 25, 144)
    rows, columns = (scipy.sparse.diags_array(units**power) for power in (row_power, column_power))
    found = sparse.solve(CSR.from_scipy(rows @ matrix @ columns), rows @ (matrix @ x))
    assert_allclose(columns @ np.asarray(found), x, 0, 1e-7)


def test_a_matrix_that_is_not_finite_gives_nan():
    assert np.isnan(sparse.solve(from_dense([[1, np.nan], [2, 1]]), [1, 1])).all()


# Matrix Market


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("field", ["real", "integer", "pattern", "array"])
def test_files_that_scipy_writes(field, symmetry, rng):
    dense = np.round(rng.standard_normal((7, 7)) * 9, 0 if field == "integer" else 9)
    dense *= rng.random((7, 7)) < 0.3
    dense = {"general": dense[:, :5], "symmetric": dense + dense.T}.get(symmetry, dense - dense.T)
    file = io.BytesIO()
    if field == "array":
        scipy.io.mmwrite(file, dense, symmetry=symmetry)
    else:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(dense), "a\nremark", field, symmetry=symmetry)
    expected = scipy.sparse.csr_array(scipy.io.mmread(io.BytesIO(file.getvalue())))
    assert_same_entries(sparse.load_matrix_market(file.getvalue()), expected)


def test_saved_files_are_exact(tmp_path, rng):
    a = CSR.from_scipy(scattered(rng, 19, 7, 3).to_scipy().tocoo().tocsr() * 1e-300)
    sparse.save_matrix_market(tmp_path / "a.mtx", a)
    assert_array_equal(scipy.io.mmread(tmp_path / "a.mtx").toarray(), a.to_dense())
    assert_array_equal(sparse.load_matrix_market(tmp_path / "a.mtx").values, a.values)
    with pytest.raises(aj.FileError):
        sparse.load_matrix_market(tmp_path / "absent.mtx")


CLEAN = b"%%MatrixMarket matrix coordinate real symmetric\n% a remark\n2 2 2\n1 1 150\n2 1 -0.5\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b"\n", b" \n\n\t\n"),
        CLEAN.replace(b" ", b" \t "),
        CLEAN.upper(),
        CLEAN.lower().rstrip(),
        b"\xef\xbb\xbf" + CLEAN + b"% the end\n",
        CLEAN.replace(b"150", b"1.5D+02"),
        CLEAN.replace(b"150", b"+.15+003"),
        CLEAN.replace(b"remark", b"\xe9" * 5000),
        CLEAN.replace(b"2 2 2", b"2 2 4\n1 1 1e-999\n1 2 0"),
    ],
)
def test_files_as_other_tools_write_them(text):
    assert_array_equal(sparse.load_matrix_market(text).to_dense(), [[150, -0.5], [-0.5, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "line 1: expected a first line"),
        (b"\x1f\x8b\x08\x00", "plain text"),
        (CLEAN.replace(b"symmetric", b"upper"), "line 1: expected one of general"),
        (CLEAN.replace(b"2 2 2", b"2 3 2"), "line 3: .* square"),
        (CLEAN.replace(b"2 2 2", b"2 2"), "line 3: expected rows, columns and entries"),
        (CLEAN.replace(b"2 2 2", b"2 2 99999999999"), "ends after 2 entries"),
        (
            CLEAN.replace(b"2 2 2", b"99999999999 99999999999 2"),
            "line 3: expected a number of rows",
        ),
        (CLEAN.replace(b"2 2 2", b"2 2 1"), "line 5: there are more entries"),
        (CLEAN.replace(b"1 1 150", b"0 1 150"), 'line 4: expected a row from 1 to 2, got "0"'),
        (CLEAN.replace(b"2 1 -", b"2 3 -"), "line 5: expected a column from 1 to 2"),
        (CLEAN.replace(b"-0.5", b"-0,5"), 'line 5: expected a number, got "-0,5"'),
        (CLEAN.replace(b" -0.5", b""), "line 5: expected a row, a column and a value"),
    ],
)
def test_malformed_files_name_the_line(text, message):
    with pytest.raises(aj.FormatError, match=message):
        sparse.load_matrix_market(text)
