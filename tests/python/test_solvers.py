"""The iterative solvers against known answers and SciPy. solver_table.py has their rows."""

import runpy
import warnings
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj
from adjoin.sparse import CSR, ConvergenceWarning, bicgstab, cg, gmres, lsqr, pcg
from processes import EXAMPLES

pytestmark = pytest.mark.filterwarnings("error::adjoin.sparse.ConvergenceWarning")

GENERAL = [bicgstab, gmres, lsqr]
ALL = [cg, pcg, *GENERAL]


def each(solvers):
    return pytest.mark.parametrize("solver", solvers, ids=lambda solver: solver.__name__)


def csr(matrix, dtype=np.float64):
    return CSR.from_scipy(sp.csr_array(matrix).astype(dtype))


def tridiagonal(diagonal):
    off = -np.ones(len(diagonal) - 1)
    return sp.diags_array([off, np.array(diagonal, float), off], offsets=[-1, 0, 1]).tocsr()


def poisson(side):
    line = tridiagonal([2] * side)
    return sp.kronsum(line, line).tocsr()


def random_matrix(rng, rows, columns=None, symmetric=False):
    matrix = sp.random_array((rows, columns or rows), density=0.06, rng=rng)
    matrix.data -= 0.5
    if symmetric:
        matrix = matrix @ matrix.T
    return (
        matrix + sp.diags_array(rng.uniform(1, 3, min(matrix.shape)), shape=matrix.shape)
    ).tocsr()


def compiled(solver, device, **options):
    """Takes a SciPy matrix and b, and gives x and the info in NumPy's types."""
    jitted = aj.jit(partial(solver, return_info=True, **options), device=device)

    def solve(matrix, b, **more):
        x, info = jitted(csr(matrix, b.dtype), b, **more)
        return np.asarray(x), aj.sparse.SolveInfo(*map(np.asarray, info))

    return solve


@pytest.mark.software_cases(1)
def test_known_answers_of_conjugate_gradients(device):
    plain, jacobi = compiled(cg, device), compiled(pcg, device)
    s, b = tridiagonal([4] * 4), np.arange(1.0, 5)
    assert_allclose(jacobi(s, b, max_iter=100, tol=1e-12)[0], aj.sparse.solve(csr(s), b), 0, 1e-9)

    def error(solve, max_iter):
        matrix, b = tridiagonal([1000, 100, 10, 1]), np.ones(4)
        return norm(solve(matrix, b, max_iter=max_iter, tol=1e-10)[0] - spla.spsolve(matrix, b))

    assert error(jacobi, 4) < min(1e-6, error(plain, 4) / 10)
    assert error(jacobi, 3) < 1e-5
    assert error(plain, 3) > 0.5

    scales = sp.diags_array(10 ** (3 * np.arange(200) / 199))
    graded = scales @ tridiagonal([4] * 200) @ scales
    counts = [s(graded, np.ones(200), max_iter=10**5, tol=1e-10)[1] for s in (jacobi, plain)]
    assert 15 <= counts[0].iterations <= 20
    assert counts[1].converged
    assert counts[1].iterations > 1000

    gradient = aj.jit(aj.grad(lambda b: aj.sum(pcg(csr(s), b, 200, 1e-14))), device=device)(b)
    assert_allclose(gradient, np.array([4, 5, 5, 4]) / 11, 1e-12)


@pytest.mark.parametrize("last", [-1.0, -2.0])
def test_curvature_that_is_not_positive_is_reported(device, last):
    x, info = cg(
        csr(np.diag([1, last])), aj.ones(2, dtype=aj.float64, device=device), return_info=True
    )
    assert np.isfinite(np.asarray(x)).all()
    assert (bool(info.converged), info.status) == (False, "nonpositive_curvature")


@pytest.mark.parametrize(
    "solver", [*ALL, partial(pcg, preconditioner="ic0"), partial(gmres, preconditioner="ilu0")]
)
def test_unsorted_repeats_and_solves_that_need_no_iteration(device, solver):
    values, pattern = np.array([3.0, 1, 1, 3, 1]), (np.int32([0, 1, 0, 1, 0]), np.int32([0, 3, 5]))

    def total(values, b, x0):
        x, info = solver(CSR(values, *pattern, (2, 2)), b, tol=1e-13, x0=x0, return_info=True)
        return aj.sum(x), (x, info)

    run = aj.jit(aj.grad(total, (0, 1), has_aux=True), device=device)
    b, zeros, solution = np.array([6.0, 7]), np.zeros(2), np.array([1.0, 2])
    for right, x0, expected in [(b, zeros, 1), (b, solution, 1), (zeros, zeros, 0), (zeros, b, 0)]:
        (in_values, in_b), (x, info) = run(values, right, x0)
        assert_allclose(x, solution * expected, 1e-12)
        assert_allclose(in_values, -np.array([2, 4, 2, 6, 3]) / 11 * expected, 1e-12)
        assert_allclose(in_b, np.array([2, 3]) / 11, 1e-12)
        assert info.status == "converged"
        assert (int(info.iterations) == 0) == (x0 is solution or right is zeros)
    assert_array_equal(values, [3, 1, 1, 3, 1])


@each(GENERAL)
def test_the_adjoint_uses_the_transpose(device, solver):
    dense = np.array([[2.0, 5], [0, 1]])

    def gradients(b):
        operators = csr(dense), lambda x: dense @ x
        return [aj.grad(lambda b, a=a: aj.sum(solver(a, b, tol=1e-12)))(b) for a in operators]

    for gradient in aj.jit(gradients, device=device)(np.ones(2)):
        assert_allclose(gradient, [0.5, -1.5], 1e-11)


@each([cg, pcg])
def test_conjugate_gradients_transpose_a_matrix_that_is_only_nearly_symmetric(device, solver):
    matrix = (tridiagonal([2.5] * 8) + 0.05 * sp.eye_array(8, k=1)).tocsr()
    first = aj.grad(lambda b: solver(csr(matrix), b, tol=1e-10)[0])
    expected = spla.spsolve(matrix.T, np.eye(8)[0])
    assert_allclose(aj.jit(first, device=device)(np.ones(8)), expected, 0, 1e-9)


@each(ALL)
@pytest.mark.parametrize(
    ("dtype", "tol", "scale"), [(np.float64, 1e-11, 1e200), (np.float32, 1e-5, 1e30)]
)
def test_random_columns_of_any_scale_match_scipy(device, rng, solver, dtype, tol, scale):
    matrix = random_matrix(rng, 131, symmetric=solver in (cg, pcg)).astype(dtype).astype(float)
    unit = rng.standard_normal((131, 4)).astype(dtype)
    scales = np.array([1, scale, 1 / scale, 0])
    b = (unit * scales).astype(dtype)
    x, info = compiled(solver, device, tol=tol)(matrix, b)
    assert (x.dtype, info.status) == (dtype, ["converged"] * 4)
    assert_array_equal(x[:, 3], 0)
    x, unit = x[:, :3] / scales[:3], unit[:, :3]
    assert_allclose(x, spla.spsolve(matrix, unit.astype(float)), 0, 20 * tol)
    residuals = norm(unit - matrix @ x, axis=0)
    assert (residuals <= 1.05 * tol * norm(unit, axis=0)).all()
    assert_allclose(info.residual[:3] / scales[:3], residuals, 0.1)


@each([cg, bicgstab, gmres, lsqr])
def test_iterates_are_those_of_scipy(device, rng, solver):
    matrix, b = random_matrix(rng, 203, symmetric=solver is cg), rng.standard_normal(203)
    x0 = rng.standard_normal(203)
    reference = {
        cg: lambda: spla.cg(matrix, b, x0, rtol=0, maxiter=6),
        bicgstab: lambda: spla.bicgstab(matrix, b, x0, rtol=0, maxiter=6),
        gmres: lambda: spla.gmres(matrix, b, x0, rtol=0, restart=3, maxiter=2),
        lsqr: lambda: spla.lsqr(matrix, b, atol=0, btol=0, iter_lim=6, x0=x0),
    }[solver]()[0]
    options = {"restart": 3} if solver is gmres else {}
    x, info = compiled(solver, device, max_iter=6, tol=0, **options)(matrix, b, x0=x0)
    assert_allclose(x, reference, 0, 1e-11)
    assert (info.status, info.iterations) == ("max_iter", 6)
    assert_allclose(info.residual, norm(b - matrix @ x), 1e-9)


@pytest.mark.parametrize("shape", [(151, 67), (67, 151)])
def test_least_squares_match_the_pseudoinverse(device, rng, shape):
    matrix, b = random_matrix(rng, *shape), rng.standard_normal(shape[0])
    x0 = rng.standard_normal(shape[1])
    solve = compiled(lsqr, device, tol=1e-12)
    deficient = matrix.copy()
    deficient.data[(deficient.indices == 5) | (deficient.tocoo().row == 9)] = 0
    for a in (matrix, deficient):
        x, info = solve(a, b, x0=x0)
        assert info.status == "converged"
        assert_allclose(x, x0 + np.linalg.pinv(a.toarray(), 1e-10) @ (b - a @ x0), 0, 1e-9)
    forward = aj.jit(lambda b: lsqr(csr(matrix), b), device=device).explain(b)
    assert forward.count("while_loop") == 2, "no solve for a derivative is left"


def incomplete_factors(matrix):
    factors, kept = matrix.toarray(), matrix.toarray() != 0
    for k in range(len(factors)):
        factors[k + 1 :, k] /= factors[k, k]
        rest = np.s_[k + 1 :, k + 1 :]
        factors[rest] -= np.outer(factors[k + 1 :, k], factors[k, k + 1 :]) * kept[rest]
    return (np.tril(factors, -1) + np.eye(len(factors))) @ np.triu(factors)


@pytest.mark.parametrize(
    ("solver", "name"), [(pcg, "jacobi"), (pcg, "ic0"), (bicgstab, "ilu0"), (pcg, "function")]
)
def test_preconditioners_match_their_dense_definitions(device, rng, solver, name):
    # The second block has levels that are wider than a GPU's workgroup.
    blocks = [random_matrix(rng, 90, symmetric=solver is pcg), sp.kron(sp.eye(150), poisson(2))]
    matrix = sp.block_diag(blocks, "csr")
    matrix.eliminate_zeros()
    b = rng.standard_normal((690, 2))
    if name == "jacobi":
        inverse = np.diag(1 / matrix.diagonal())
    else:
        inverse = sp.block_diag(
            [
                np.linalg.inv(incomplete_factors(blocks[0])),
                sp.kron(sp.eye(150), np.linalg.inv(incomplete_factors(poisson(2)))),
            ]
        ).toarray()
    chosen = (lambda r: inverse @ r) if name == "function" else name
    x, _ = compiled(solver, device, max_iter=2, tol=0, preconditioner=chosen)(matrix, b)
    reference = spla.cg if solver is pcg else spla.bicgstab
    for ours, column in zip(x.T, b.T, strict=True):
        assert_allclose(ours, reference(matrix, column, rtol=0, maxiter=2, M=inverse)[0], 0, 1e-11)


@pytest.mark.parametrize(
    ("name", "dense"),
    [
        ("jacobi", [[2, 1], [1, 0]]),
        ("ic0", [[2, 1], [1, 0]]),
        ("ic0", [[1, 2], [2, 1]]),
        ("ilu0", [[1, 2], [2, 4]]),
    ],
)
def test_a_failed_preconditioner_names_the_row(device, name, dense):
    with pytest.raises(aj.ArgumentError, match=r"pcg: .* row 1 "):
        pcg(csr(dense), aj.asarray(np.array([4.0, 1]), device=device), preconditioner=name)


def test_each_way_to_fail_has_its_status(device, rng):
    matrix, b = poisson(9), rng.standard_normal(81)
    solve = compiled(cg, device)
    x, info = solve(matrix, b.astype(np.float32), tol=1e-12)
    assert info.status == "stagnated"
    assert_allclose(x, spla.spsolve(matrix, b), 0, 1e-5)
    for poisoned, right in [(matrix * np.nan, b), (matrix, np.r_[b[1:], np.inf])]:
        x, info = solve(poisoned, right)
        assert info.status == "nonfinite"
        assert np.isnan(x).all()
    swap, first = np.array([[0.0, 1], [1, 0]]), np.array([1.0, 0])
    assert compiled(bicgstab, device)(swap, first)[1].status == "breakdown"
    assert compiled(gmres, device, restart=1)(swap, first)[1].status == "stagnated"
    x, info = compiled(gmres, device)(np.diag([1.0, 0]), np.ones(2))
    assert info.status == "breakdown"
    assert_allclose(info.residual, 1)


@each(ALL)
def test_a_matrix_of_extreme_scale_never_converges_falsely(device, rng, solver):
    matrix, b = poisson(5), rng.standard_normal(25, np.float32)
    solve = compiled(solver, device)
    for scale in (1e-25, 1e-12, 1e12, 1e19, 1e25):
        x, info = solve(matrix * scale, b)
        assert info.converged or abs(np.log10(scale)) > 15
        assert not info.converged or norm(b - matrix @ x * scale) < 2e-5 * norm(b)


def test_an_absolute_tolerance_does_not_loosen_derivatives(device, rng):
    matrix, b = poisson(9), rng.standard_normal(81)

    def tiny(b):
        x, info = cg(csr(matrix), b, tol=0, atol=1e-8, return_info=True)
        return 1e-20 * aj.sum(x), info

    gradient, info = aj.jit(aj.grad(tiny, has_aux=True), device=device)(b)
    assert 1e-11 < float(info.residual) <= 1e-8
    assert_allclose(gradient, 1e-20 * spla.spsolve(matrix, np.ones(81)), 1e-7)


def test_a_solve_that_nobody_watches_warns(device, widest, rng):
    matrix = csr(poisson(9), widest)
    b = aj.asarray(rng.standard_normal(81).astype(widest), device=device)
    with pytest.warns(ConvergenceWarning, match="cg did not converge: max_iter after 2") as caught:
        cg(matrix, b, 2)
    assert [warning.filename for warning in caught] == [__file__]
    gradient = aj.jit(aj.grad(lambda b: aj.sum(cg(matrix, b, 2, return_info=True)[0])))
    with pytest.raises(ConvergenceWarning, match="derivative"):
        gradient(b)

    messages = []
    assert aj.sparse.set_warning_handler(messages.append) is None
    try:
        gradient(b)
    finally:
        aj.sparse.set_warning_handler(None)
    assert len(messages) == 1


def test_a_function_without_a_transpose_serves_a_forward_solve(device, rng):
    matrix, b = random_matrix(rng, 30), rng.standard_normal(30)

    def solve(b):
        return gmres(
            lambda x: aj.pure_callback(lambda v: matrix @ np.asarray(v), x, x), b, tol=1e-12
        )

    assert_allclose(aj.jit(solve, device=device)(b), spla.spsolve(matrix, b), 0, 1e-10)
    with pytest.raises(aj.UnsupportedError, match="transpose of A"):
        aj.jit(aj.grad(lambda b: aj.sum(solve(b))), device=device)(b)


@each(ALL)
def test_an_empty_system_is_solved(solver):
    x, info = solver(csr(np.zeros((0, 0))), np.zeros(0), return_info=True)
    assert (x.shape, info.status) == ((0,), "converged")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_iteration_is_three_passes(device, rng, dtype):
    scales = sp.diags_array(rng.uniform(1, 2, 190**2))
    matrix, b = (scales @ poisson(190) @ scales).astype(dtype), rng.standard_normal(190**2, dtype)
    solve = aj.jit(partial(pcg, max_iter=5, return_info=True), device=device)
    jacobi = sp.diags_array(1 / matrix.diagonal())
    expected = spla.cg(matrix.astype(float), b.astype(float), maxiter=5, M=jacobi)[0]
    assert_allclose(solve(csr(matrix, dtype), b)[0], expected, 0, 50 * np.finfo(dtype).eps)
    lines = solve.explain(csr(matrix, dtype), b).splitlines()
    steps = [line for line in lines if line.startswith(" " * 18)]
    assert len(steps) == 5, "the other two finish the sums"


def loss_of_a_large_solve(side, preconditioner):
    """A graph that is only compiled, so no array needs its contents."""
    graph, size = aj.Graph(), side * side
    values, b = (
        graph.input("values", (5 * size,), aj.float64),
        graph.input("b", (size,), aj.float64),
    )
    pattern = (
        graph.input("col_idx", values.shape, aj.int32),
        graph.input("row_ptr", (size + 1,), aj.int32),
    )
    x = pcg(CSR(values, *pattern, (size, size)), b, preconditioner=preconditioner)
    graph.set_outputs([aj.sum(x * x)])
    return aj.graph.grad_with_loss(graph, [values, b])


@pytest.mark.parametrize("preconditioner", ["jacobi", "ic0"])
def test_a_million_unknowns_need_little_memory_and_no_host_in_an_iteration(device, preconditioner):
    program = aj.Session(device).compile(loss_of_a_large_solve(1000, preconditioner))
    assert program.statistics().workspace_bytes < 400e6
    lines = program.explain().splitlines()
    nested = [line for line in lines if line.startswith(" " * 8)]
    assert not [line for line in nested if "[host" in line or "custom kernel" in line]
    if device == "cuda":
        assert not [line for line in lines if "driven by the host" in line]


EYE, ONES = np.eye(3), np.ones(3)


@pytest.mark.parametrize(
    ("error", "words", "call"),
    [
        (aj.ArgumentError, "CSR matrix or a function", lambda: cg(EYE, ONES)),
        (aj.ShapeError, "3 rows", lambda: cg(csr(EYE), ONES[:2])),
        (aj.ShapeError, "square", lambda: gmres(csr(EYE[:2]), ONES[:2])),
        (aj.ShapeError, "vector or a matrix", lambda: cg(csr(EYE), 1.0)),
        (aj.ShapeError, "x0", lambda: cg(csr(EYE), ONES, x0=ONES[:2])),
        (aj.ShapeError, "A's result", lambda: cg(lambda x: x[1:], ONES)),
        (aj.ShapeError, "scalar as tol", lambda: cg(csr(EYE), ONES, tol=ONES)),
        (aj.DTypeError, "f32 or f64", lambda: cg(lambda x: x, np.arange(3))),
        (aj.DTypeError, "real x0", lambda: cg(csr(EYE), ONES, x0=1j * ONES)),
        (aj.ArgumentError, "tol to be 0 or more", lambda: cg(csr(EYE), ONES, tol=np.nan)),
        (aj.ArgumentError, "max_iter", lambda: cg(csr(EYE), ONES, -1)),
        (aj.ArgumentError, "restart", lambda: gmres(csr(EYE), ONES, restart=0)),
        (aj.ArgumentError, "'ic0'", lambda: pcg(csr(EYE), ONES, preconditioner="amg")),
        (aj.ArgumentError, "matrix-free", lambda: pcg(lambda x: x, ONES)),
    ],
)
def test_mistakes_are_named(error, words, call):
    with pytest.raises(error, match=words):
        call()


def test_the_example_recovers_a_conductivity(device, tmp_path):
    example = runpy.run_path(str(EXAMPLES / "conductivity.py"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        truth, found = example["recover"](side=12, steps=12, device=device)
    assert norm(found - truth) < 0.25 * norm(truth)
    example["plot"](truth, found, tmp_path / "field.png")
    assert (tmp_path / "field.png").read_bytes().startswith(b"\x89PNG")
