"""Sparse direct solves against SciPy, NumPy and known answers."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import spsolve

import adjoin as aj
from adjoin import sparse
from adjoin.sparse import CSR
from sparse_matrices import TRIDIAGONAL, N, S, from_dense, scattered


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
