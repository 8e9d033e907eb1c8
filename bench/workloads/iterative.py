"""200 iterations of conjugate gradients with Jacobi's preconditioner on a Poisson grid, in f64."""

from functools import partial
from typing import Any

import numpy as np

from bench.libraries import run_adjoin, run_jax
from bench.workload import Arrays, Case, Contender, Runner, Settings, UnavailableError

_ITERATIONS = 200


def _adjoin(aj: Any, values: Any, col_idx: Any, row_ptr: Any, b: Any) -> Any:
    matrix = aj.sparse.CSR(values, col_idx, row_ptr, b.shape * 2)
    return aj.sparse.pcg(matrix, b, _ITERATIONS, tol=0, return_info=True)[0]


def _jax(jax: Any, values: Any, col_idx: Any, row_ptr: Any, b: Any) -> Any:
    from jax.experimental import sparse

    jax.config.update("jax_bcoo_cusparse_lowering", True)
    parts = (values, col_idx, row_ptr)
    matrix = sparse.BCSR(parts, shape=b.shape * 2, indices_sorted=True, unique_indices=True)
    rows = jax.numpy.cumsum(jax.numpy.zeros_like(col_idx).at[row_ptr[1:-1]].add(1))
    inverse = 1 / jax.numpy.zeros_like(b).at[rows].add(jax.numpy.where(rows == col_idx, values, 0))
    return jax.scipy.sparse.linalg.cg(
        lambda x: matrix @ x, b, tol=0, maxiter=_ITERATIONS, M=lambda r: inverse * r
    )[0]


def _solve_like_scipy(sparse: Any, values: Any, col_idx: Any, row_ptr: Any, b: Any) -> Any:
    matrix = sparse.csr_matrix((values, col_idx, row_ptr), b.shape * 2)
    inverse = 1 / matrix.diagonal()
    jacobi = sparse.linalg.LinearOperator(matrix.shape, lambda r: inverse * r, dtype=b.dtype)
    return sparse.linalg.cg(matrix, b, rtol=0, maxiter=_ITERATIONS, M=jacobi)[0]


def _run_scipy(_: Settings, inputs: Arrays) -> Runner:
    import scipy.sparse.linalg

    return Runner(partial(_solve_like_scipy, scipy.sparse, *inputs.values()), lambda x: [x])


def _run_cupy(_: Settings, inputs: Arrays) -> Runner:
    try:
        import cupy
        import cupyx.scipy.sparse.linalg
    except ImportError as error:
        raise UnavailableError("CuPy is not installed") from error
    arguments = [cupy.asarray(array) for array in inputs.values()]

    def call_and_wait() -> Any:
        x = _solve_like_scipy(cupyx.scipy.sparse, *arguments)
        cupy.cuda.Device().synchronize()
        return x

    return Runner(call_and_wait, lambda x: [x.get()])


def pcg(settings: Settings) -> Case:
    import scipy.sparse  # Not at the top, where it would count in every contender's memory.

    is_cpu = settings.device == "cpu"
    side = 512 if is_cpu else 1024
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    matrix = scipy.sparse.kronsum(line, line, "csr")
    inputs = {
        "values": matrix.data,
        "col_idx": matrix.indices.astype(np.int32),
        "row_ptr": matrix.indptr.astype(np.int32),
        "b": np.random.default_rng(0).standard_normal(side * side),
    }
    peers: dict[str, Contender] = {"scipy": _run_scipy} if is_cpu else {"cupy": _run_cupy}
    peers["jax"] = partial(run_jax, _jax)
    return Case(inputs, partial(run_adjoin, _adjoin), peers, tolerance=1e-8)
