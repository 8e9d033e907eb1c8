"""Dense linear algebra against NumPy and SciPy: shapes, hard matrices, failures and threads."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj
from adjoin import linalg as la
from linalg_table import Reference
from processes import in_new_process

# One matrix, a few large ones and many small ones take different routines.
SQUARE = [(1, 1), (2, 67, 67), (3, 5, 7, 7), (389, 389)]
RECTANGULAR = [(2, 67, 41), (9, 3, 11), (9, 11, 3), (263, 391), (391, 263), (5, 1), (2, 1, 5)]


def run(function, device, *arguments):
    results = aj.jit(function, device=device)(*arguments)
    return [np.asarray(x) for x in results] if isinstance(results, tuple) else np.asarray(results)


def assert_near(actual, expected, epsilons=64):
    """In proportion to the largest element."""
    error = epsilons * np.finfo(actual.dtype).eps * np.abs(expected).max(initial=0)
    assert actual.shape == np.shape(expected)
    assert_allclose(actual, expected, 0, error, equal_nan=False)


def assert_orthonormal(columns):
    product = columns.mT @ columns
    assert_near(product, np.broadcast_to(np.eye(product.shape[-1]), product.shape), 256)


def of_rank(rng, rows, columns, rank):
    return rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, columns))


def slope(function, step=1e-6):
    return (function(step) - function(-step)) / (2 * step)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", SQUARE + RECTANGULAR, ids=str)
def test_factors_have_their_form_and_multiply_back(shape, dtype, device, rng):
    a = rng.standard_normal(shape).astype(dtype)
    k = min(shape[-2:])

    def factorize(a):
        reduced = *la.qr(a), *la.svd(a, full_matrices=False)
        return *la.lu(a), *reduced, *la.qr(a, "complete"), *la.svd(a), la.svdvals(a)

    p, lower, upper, q, r, u, s, vh, whole_q, whole_r, whole_u, _, whole_vh, values = run(
        factorize, device, a
    )
    assert_near(p @ lower @ upper, a, 256)
    assert np.abs(lower).max() <= 1
    assert_array_equal(lower, np.tril(lower, -1) + np.eye(*lower.shape[-2:]))
    for triangle in upper, r, whole_r:
        assert_array_equal(triangle, np.triu(triangle))
    assert_near(q @ r, a)
    assert_near(whole_q @ whole_r, a)
    assert_near(u * s[..., None, :] @ vh, a, 256)
    assert_near(whole_u[..., :k] * s[..., None, :] @ whole_vh[..., :k, :], a, 256)
    assert (whole_q.shape[-1], whole_u.shape[-1], whole_vh.shape[-2]) == (shape[-2], *shape[-2:])
    for columns in q, whole_q, u, vh.mT, whole_u, whole_vh:
        assert_orthonormal(columns)
    for each in s, values:
        assert_near(each, np.linalg.svdvals(a.astype(np.float64)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", SQUARE, ids=str)
def test_square_matrices(shape, dtype, device, rng):
    n = shape[-1]
    a = np.roll(rng.standard_normal(shape) / n + np.eye(n), 1, -2).astype(dtype)
    positive, b = a @ a.mT, rng.standard_normal((n, 131)).astype(dtype)

    def compute(a, positive, b):
        general = la.solve(a, b), la.solve(a, b[:, 0]), la.det(a), *la.slogdet(a), la.expm(a)
        return (
            *general,
            la.cholesky(positive, upper=True),
            *la.eigh(positive),
            la.eigvalsh(positive),
        )

    x, column, det, sign, logarithm, exponential, factor, w, v, values = run(
        compute, device, a, positive, b
    )
    a, positive = a.astype(np.float64), positive.astype(np.float64)
    assert_near(x, np.linalg.solve(a, b))
    assert_near(column, np.linalg.solve(a, b[:, 0]))
    assert_near(det, np.linalg.det(a), 256)
    assert_array_equal(sign, np.linalg.slogdet(a).sign)
    assert_near(logarithm + 1, np.linalg.slogdet(a).logabsdet + 1, 256)
    assert_near(exponential, scipy.linalg.expm(a))
    assert_near(factor, np.linalg.cholesky(positive).mT)
    assert_near(v * w[..., None, :] @ v.mT, positive, 256)
    assert_orthonormal(v)
    for each in w, values:
        assert_near(each, np.linalg.eigvalsh(positive), 256)


@pytest.mark.parametrize(("batch", "columns"), [((), ()), ((), (3,)), ((4,), ()), ((4,), (3,))])
def test_a_triangular_solve_reads_only_its_triangle(batch, columns, device, rng):
    a, b = rng.standard_normal((*batch, 7, 7)) + 4 * np.eye(7), rng.standard_normal((7, *columns))
    for lower, trans, unit in np.ndindex(2, 2, 2):
        read = np.tril(a, -unit) if lower else np.triu(a, unit)
        given = aj.device_put(np.where(read == 0, np.nan, read), device)
        matrix = read + unit * np.eye(7)
        x = la.solve_triangular(given, b, trans, lower, unit)
        assert_near(np.asarray(x), np.linalg.solve(matrix.mT if trans else matrix, b), 512)


def test_more_matrices_than_an_axis_of_a_grid_holds(device, rng):
    a = (rng.uniform(-1, 1, (66001, 2, 2)) + 3 * np.eye(2)).astype(np.float32)
    a += a.mT

    def compute(a):
        return la.inv(a), la.cholesky(a), *la.qr(a), la.eigvalsh(a), la.svdvals(a)

    inverse, factor, q, r, w, s = run(compute, device, a)
    for product in a @ inverse @ a, factor @ factor.mT, q @ r:
        assert_near(product, a)
    assert_near(w.sum(-1), np.linalg.trace(a))
    assert_near(s[:, ::-1], w)


def test_a_symmetric_matrix_is_a_triangle_or_the_symmetric_part(rng):
    a = rng.standard_normal((5, 5))
    assert_allclose(la.eigvalsh(a), np.linalg.eigvalsh((a + a.T) / 2))
    for side in "LU":
        assert_allclose(la.eigh(a, side).eigenvalues, np.linalg.eigvalsh(a, side))


def test_lu_gives_scipys_indices(rng):
    a = rng.standard_normal((7, 5))
    assert_array_equal(la.lu(a, p_indices=True).P, scipy.linalg.lu(a, p_indices=True)[0])


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 3), (2, 3, 0)], ids=str)
def test_empty_matrices_and_batches(shape, device):
    def compute(xp, a):
        la = xp.linalg
        results = *la.qr(a), *la.qr(a, "complete"), *la.svd(a), la.pinv(a), la.trace(a), la.norm(a)
        if a.shape[-1] != a.shape[-2]:
            return results
        solution = la.solve(a, xp.ones(a.shape[-1]))
        return *results, solution, la.inv(a), la.cholesky(a), *la.eigh(a), la.det(a), *la.slogdet(a)

    a = np.zeros(shape)
    for actual, expected in zip(
        run(lambda a: compute(aj, a), device, a), compute(np, a), strict=True
    ):
        assert_array_equal(actual, expected, strict=True)
    p, lower, upper = run(la.lu, device, a)
    assert (p @ lower @ upper).shape == shape
    x, residuals, rank, _ = run(la.lstsq, device, a, np.ones(shape[-2]))
    assert_array_equal(x, np.zeros((*shape[:-2], shape[-1])), strict=True)
    assert np.all(residuals == shape[-2])
    assert np.all(rank == 0)


@pytest.mark.parametrize(("count", "n"), [(4, 5), (4, 131)])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_batch(count, n, device, rng):
    a = rng.standard_normal((count, n, n)) + 4 * n * np.eye(n)
    a[1, 2, 3], a[3, 0, 0] = np.nan, np.inf

    def compute(a):
        factors = *la.qr(a), *la.eigh(a), *la.svd(a), la.cholesky(a), la.lu(a).U[:, :1]
        return *factors, la.inv(a), la.pinv(a), la.det(a / 4 / n), *la.slogdet(a), la.expm(a / n)

    for result in run(compute, device, a):
        assert np.isnan(result[1::2]).all()
        assert np.isfinite(result[::2]).all()


@pytest.mark.parametrize("n", [4, 300])
def test_singular_and_indefinite_matrices(n, device):
    a = np.stack([np.eye(n)] * 3)
    a[1, -2, -2], a[2, -1, -1] = 0, -1

    def compute(a):
        return la.solve(a, aj.ones(n)), la.cholesky(a), la.det(a), *la.slogdet(a), *la.lu(a)

    x, factor, det, sign, logarithm, p, lower, upper = run(compute, device, a)
    assert list(np.isfinite(x).all(-1)) == [True, False, True]
    assert_array_equal(factor[0], a[0])
    assert np.isnan(factor[1:]).all()
    assert_array_equal([det, sign, logarithm], [[1, 0, -1], [1, 0, -1], [0, -np.inf, 0]])
    assert_array_equal(p @ lower @ upper, a)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_a_matrix_does_not_matter(scale, device, rng):
    a = np.stack([of_rank(rng, 6, 6, rank) for rank in (6, 2, 0)])
    a += a.mT

    def compute(a):
        return *la.svd(a), la.eigvalsh(a), *la.qr(a), la.matrix_rank(a, rtol=1e-5)

    u, s, vh, w, q, r, rank = run(compute, device, np.float32(a * scale))
    assert_near(u * s[:, None] @ vh, a * scale)
    assert_near(w, np.linalg.eigvalsh(a) * scale)
    assert_near(q @ r, a * scale)
    for columns in u, vh, q:
        assert_orthonormal(columns)
    assert list(rank) == [6, 4, 0]


@pytest.mark.parametrize("scale", [1e-25, 1e25])
@pytest.mark.parametrize("shape", [(5, 3), (3, 5)], ids=str)
def test_derivatives_of_least_squares_at_any_scale(shape, scale, device, rng):
    (a, da), b = rng.standard_normal((2, *shape)), rng.standard_normal(shape[0])

    def derivatives(a, da, b):
        def total(a):
            return aj.sum(la.lstsq(a, b).solution)

        return aj.jvp(total, (a,), (da,))[1], aj.sum(aj.grad(total)(a) * da)

    expected = slope(lambda step: np.linalg.lstsq(a + step * da, b)[0].sum())
    found = run(derivatives, device, *(np.float32(each * scale) for each in (a, da, b)))
    assert_allclose(found, expected, 1e-4)


def test_a_determinant_may_leave_the_range_on_the_way():
    assert_allclose(la.det(np.diag([1e200, 1e200, 1e-200, -1e-200])), -1)


def cofactors(a):
    n = len(a)
    minors = [np.delete(np.delete(a, i, 0), j, 1) for i, j in np.ndindex(n, n)]
    return np.linalg.det(minors).reshape(n, n) * (-1.0) ** np.add.outer(range(n), range(n))


@pytest.mark.parametrize("n", [2, 3, 5])
def test_derivatives_of_det_at_singular_matrices(n, device, rng):
    nearly = [of_rank(rng, n, n, rank) for rank in (n, n - 1, n - 2, 0)]
    a = np.stack([*nearly, np.eye(n), np.diag(np.arange(n * 1.0)), np.ones((n, n))])
    v = rng.standard_normal((n, n))
    compute = aj.vmap(lambda a: (la.det(a), *aj.jvp(aj.grad(la.det), (a,), (v,))))
    for matrix, det, gradient, product in zip(a, *run(compute, device, a), strict=True):
        assert_allclose(det, np.linalg.det(matrix), atol=1e-11)
        assert_allclose(gradient, cofactors(matrix), atol=1e-11)
        assert_allclose(product, slope(lambda t, x=matrix: cofactors(x + t * v)), 1e-6, 1e-6)


def test_repeated_values_have_gradients(device, rng):
    q = np.linalg.qr(rng.standard_normal((4, 4))).Q
    repeated = np.diag([1.0, 1, 1, 3])
    a = np.stack([repeated, q @ repeated @ q.T])

    def gradients(a):
        spectra = la.eigvalsh, la.svdvals, lambda a: la.eigh(a)[0], lambda a: la.svd(a).S
        return tuple(aj.grad(lambda a, f=f: aj.sum(f(a) ** 2))(a) for f in spectra)

    for gradient in run(gradients, device, a):
        assert_near(gradient, 2 * a)
    # The one eigenvector that is well defined has a derivative too.
    leading = aj.grad(lambda a: aj.prod(la.eigh(a).eigenvectors[::3, 3]))
    assert_array_equal(run(leading, device, repeated), np.fliplr(np.diag([0.25, 0, 0, 0.25])))


def projector(basis):
    return basis @ basis.T


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ((3, 5), lambda la, a: la.lu(a)[2]),
        ((3, 5), lambda la, a: la.qr(a)[1] ** 2),
        ((3, 5), lambda la, a: la.qr(a)[0] ** 2),
        ((5, 3), lambda la, a: projector(la.qr(a, "complete")[0][:, 3:])),
        ((3, 5), lambda la, a: la.svd(a)[2][:3] ** 2),
        ((3, 5), lambda la, a: projector(la.svd(a)[2][3:].T)),
        ((5, 3), lambda la, a: projector(la.svd(a)[0][:, 3:])),
    ],
)
def test_derivatives_of_wide_and_complete_factors(shape, function, device, rng):
    a, v = rng.standard_normal((2, *shape))

    def compute(a):
        return aj.jvp(lambda a: function(la, a), (a,), (v,))[1]

    expected = slope(lambda t: function(Reference(), a + t * v))
    assert_allclose(run(compute, device, a), expected, 1e-6, 1e-7)


@pytest.mark.parametrize("shape", [(7, 5), (5, 7)], ids=str)
def test_least_squares_of_deficient_rank(shape, device, rng):
    left, left_change = rng.standard_normal((2, shape[0], 3))
    right, right_change = rng.standard_normal((2, 3, shape[1]))
    b = rng.standard_normal(shape[0])

    def solutions(la, t):
        a = (left + t * left_change) @ (right + t * right_change)
        return la.pinv(a, 1e-10), *la.lstsq(a, b, 1e-10)

    def compute(t):
        values, tangents = aj.jvp(lambda t: solutions(la, t), (t,), (aj.ones_like(t),))
        return *values, *tangents[:2]

    inverse, x, residuals, rank, s, *tangents = run(compute, device, np.float64(0))
    expected = solutions(np.linalg, 0)
    for actual, wanted in (inverse, expected[0]), (x, expected[1]), (s, expected[4]):
        assert_near(actual, wanted, 512)
    assert rank == 3
    assert_allclose(residuals, [np.sum((left @ right @ x - b) ** 2)])
    for at, tangent in enumerate(tangents):
        assert_allclose(tangent, slope(lambda t, at=at: solutions(np.linalg, t)[at]), 1e-6, 1e-7)


def test_least_squares_leaves_a_small_residual_when_ill_conditioned(device):
    a = np.vander(np.linspace(0, 1, 41), 15)
    b = a.sum(1)
    assert_near(a @ run(la.lstsq, device, a, b)[0], b)


def test_expm_of_large_norm(device, rng):
    rates = rng.uniform(0, 1, (3, 3))
    chain = rates - np.diag(rates.sum(1))
    triangular = [[1, 1e9, 0], [0, -1, 0], [0, 0, 0.5]]
    a = np.stack(
        [0 * chain, chain / 100, chain * 1e4, 300 * (rates - rates.T), 50 * rates, triangular]
    )
    v = rng.standard_normal(a.shape)
    values, gradients = run(lambda a: (la.expm(a), aj.vjp(la.expm, a)[1](v)[0]), device, a)
    for matrix, direction, value, gradient in zip(a[:-1], v, values, gradients, strict=False):
        expected = scipy.linalg.expm_frechet(matrix.T, direction)
        assert_allclose(value, expected[0].T, 1e-10, 1e-12)
        assert_allclose(gradient, expected[1], 1e-9, 1e-12)
    exact = np.diag(np.exp([1, -1, 0.5]))
    exact[0, 1] = 1e9 * np.sinh(1)
    assert_allclose(values[-1], exact, 1e-13)


def test_norms_of_every_order_and_their_gradients_at_zero(device, rng):
    common = [None, 1, -1, 2, -2, np.inf, -np.inf]
    cases = [(order, 1) for order in [*common, 0, 0.5, 3]]
    cases += [(order, (2, 0)) for order in [*common, "fro", "nuc"]]

    def norms(la, x):
        return tuple(la.norm(x, order, axis, keepdims=True) for order, axis in cases)

    x = rng.standard_normal((3, 5, 7))
    for actual, expected in zip(
        run(lambda x: norms(la, x), device, x), norms(np.linalg, x), strict=True
    ):
        assert_near(actual, expected)
    gradient = aj.grad(lambda x: sum(map(aj.sum, norms(la, x))))
    assert_array_equal(run(gradient, device, 0 * x), 0 * x)


def test_dtypes():
    singles, integers = np.eye(2, dtype=np.float32), np.array([[1, 1], [1, 0]])
    assert la.solve(singles, [1.0, 2.0]).dtype is aj.float32
    assert la.lstsq(singles, [1.0, 2.0]).solution.dtype is aj.float32
    assert la.solve(singles, integers * 1.0).dtype is aj.float64
    assert_array_equal(la.inv(integers), [[0.0, 1], [1, -1]], strict=True)
    assert_array_equal(la.matrix_power(integers, 10), [[89, 55], [55, 34]], strict=True)
    assert_allclose(la.matrix_power(integers, -3), np.linalg.matrix_power(integers, -3))
    assert_array_equal(la.norm(np.float16([300, 400])), np.float16(500), strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: la.inv(a), aj.ShapeError, r"inv: expected a square matrix.*f64\[2, 3\]"),
        (lambda a: la.svd(a[0]), aj.ShapeError, "svd: expected a matrix"),
        (lambda a: la.lstsq(a, a[0]), aj.ShapeError, "lstsq: expected a vector of 2 elements"),
        (lambda a: la.qr(a.astype(np.float16)), aj.DTypeError, "qr: expected f32, f64 or integers"),
        (lambda a: la.qr(a, "raw"), aj.ArgumentError, "qr: expected mode to be one of"),
        (lambda a: la.pinv(a, -1), aj.ArgumentError, "pinv: expected a tolerance of 0 or more"),
        (lambda a: la.norm(a, 3), aj.ArgumentError, "expected the order fro, nuc"),
        (lambda a: la.norm(a[0], "fro"), aj.ShapeError, "norm: expected two axes"),
        (lambda a: la.cross(a.T, a.T), aj.ShapeError, "cross: expected 3 elements"),
        (lambda a: la.svd(np.ones((30000, 1))), aj.UnsupportedError, "30000 by 30000"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 3)))


def test_one_factorisation_serves_a_whole_derivative(device, rng):
    a, b = rng.standard_normal((2, 5, 5))

    def loss(a):
        return aj.sum(aj.vmap(lambda row: la.solve(a, row))(b) ** 2) + la.slogdet(a).logabsdet

    steps = aj.jit(lambda a: aj.hvp(loss, a, b), device=device).explain(a)
    assert steps.count("] lu ->") == 1
    assert ("[host" in steps) == (device not in ("cpu", "cuda"))


def test_half_precision_leaves_linear_algebra_alone(device, rng):
    a = rng.standard_normal((17, 17)).astype(np.float32) / 4 + 3 * np.eye(17, dtype=np.float32)

    def compute(a):
        gradient = aj.grad(lambda a: la.inv(a)[0, 1] + la.eigh(a).eigenvectors[0, 0] ** 2)
        return la.expm(a), la.pinv(a), gradient(a)

    halved = aj.jit(compute, device=device, precision="bf16")(a)
    for actual, expected in zip(halved, run(compute, device, a), strict=True):
        assert_near(np.asarray(actual), expected)


def test_results_do_not_depend_on_the_thread_count(rng):
    a = rng.standard_normal((300, 300))
    graph = aj.trace(lambda a: [la.inv(a), la.cholesky(a @ a.T), *la.svd(a), *la.qr(a)], a)
    one, three = (aj.Session("cpu", threads=count).compile(graph).run([a]) for count in (1, 3))
    for first, second in zip(one, three, strict=True):
        assert_array_equal(first, second)


@pytest.mark.parametrize("library", ["/no/such/liblapack.so", "libm.so.6"])
def test_a_missing_lapack_is_an_error(library):
    script = "try: aj.linalg.inv(np.eye(2))\nexcept aj.UnsupportedError as error: print(error)"
    message = in_new_process(script, ADJOIN_LAPACK=library)
    assert "LAPACK" in message
    assert library in message


def test_a_child_can_factorise_whenever_it_was_forked():
    script = """
import os, threading
a = np.eye(150) * 2
invert, done = aj.jit(aj.linalg.inv, device="cpu"), threading.Event()
invert(a)
def work():
    while not done.is_set():
        invert(a)
threading.Thread(target=work).start()
for _ in range(5):
    if (child := os.fork()) == 0:
        os._exit(int(np.asarray(invert(a)).trace()))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
done.set()
"""
    assert in_new_process(script).split() == ["75"] * 5
