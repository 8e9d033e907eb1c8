"""Rows for the iterative solvers. Their operands perturb a well-conditioned matrix."""

from functools import partial

import numpy as np

import adjoin as aj
from op_table import Row

PLACES = np.array([[1, 1, 0, 1], [1, 1, 1, 0], [0, 1, 1, 1], [1, 0, 1, 1], [0, 1, 0, 1]], bool)


def row(name, solver, shape=(4, 4), symmetric=False, matrix_free=False, columns=()):
    places = (PLACES if shape[0] >= shape[1] else PLACES.T)[: shape[0], : shape[1]]
    row_ptr = np.r_[0, np.cumsum(places.sum(1))]

    def matrix_of(x):
        return (x + x.T if symmetric else x) * places / 8 + 4 * np.eye(*shape, dtype=np.float32)

    def function(x, b):
        matrix, tol = matrix_of(x), 20 * float(aj.finfo(x.dtype).eps)
        if matrix_free:
            return solver(lambda v: matrix @ v, b, tol=tol, x0=aj.zeros(shape[1], dtype=b.dtype))
        a = aj.sparse.CSR(matrix[places.nonzero()], places.nonzero()[1], row_ptr, shape)
        return solver(a, b, tol=tol)

    return Row(
        f"sparse.{name}",
        function,
        lambda x, b: np.linalg.pinv(matrix_of(x)) @ b,
        (shape, (shape[0], *columns)),
        (aj.float32, aj.float64),
        epsilons=60,
        scale=1,
    )


SOLVER_ROWS = [
    row("cg", aj.sparse.cg, symmetric=True, matrix_free=True),
    row("pcg", partial(aj.sparse.pcg, preconditioner="ic0"), symmetric=True, columns=(2,)),
    row("bicgstab", partial(aj.sparse.bicgstab, preconditioner="jacobi")),
    row("gmres", partial(aj.sparse.gmres, restart=3), matrix_free=True),
    row("lsqr tall", aj.sparse.lsqr, (5, 4)),
    row("lsqr wide", aj.sparse.lsqr, (4, 5), matrix_free=True),
]
