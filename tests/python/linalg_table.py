"""The op table's rows for dense linear algebra. Each prepares well-conditioned matrices, and makes
one array of the results, free of the signs that a library may choose."""

from functools import partial

import numpy as np
import scipy.linalg

import adjoin as aj
from op_table import Row


def dominant(xp, a, weight=12):
    """With a diagonal that grows, so that singular values and eigenvalues lie well apart."""
    diagonal = np.eye(*a.shape[-2:]) * (1 + np.arange(a.shape[-1])) * weight
    return (a + xp.asarray(diagonal.astype(a.dtype))) / weight


def pivoted(xp, a):
    return xp.roll(dominant(xp, a), 1, axis=-2)


def symmetric(xp, a):
    return dominant(xp, (a + a.mT) / 2)


def joined(xp, *arrays):
    return xp.concat([xp.reshape(array, (-1,)) for array in arrays])


def row(name, function, *shapes):
    """`function` takes the array library, its linear algebra and the operands."""
    return Row(
        f"linalg.{name}",
        partial(function, aj, aj.linalg),
        partial(function, np, Reference()),
        shapes,
        (aj.float32, aj.float64),
        epsilons=32,
        scale=4,
    )


class Reference:
    kron = staticmethod(np.kron)

    def __getattr__(self, name):
        return getattr(np.linalg, name, None) or getattr(scipy.linalg, name)


def qr(xp, la, a):
    q, r = la.qr(dominant(xp, a))
    return joined(xp, q**2, r**2)


def eigh(xp, la, a):
    values, vectors = la.eigh(symmetric(xp, a))
    return joined(xp, values, vectors**2)


def svd(xp, la, a):
    u, s, vh = la.svd(dominant(xp, a), full_matrices=False)
    return joined(xp, s, u[..., :, :, None] * vh[..., None, :, :])


def triangular(xp, la, a, b):
    return la.solve_triangular(dominant(xp, a), b, trans=1, lower=True)


def lstsq(xp, la, a, b):
    solution, residuals, _, _ = la.lstsq(dominant(xp, a), b)
    return joined(xp, solution, residuals)


def expm(xp, la, a):
    if xp is aj:
        return la.expm(a - a.mT)
    # SciPy's own is hundreds of epsilons off for some of these rotations.
    angles, vectors = np.linalg.eigh(1j * (a - a.T))
    return (vectors * np.exp(-1j * angles) @ vectors.conj().T).real


def rank(xp, la, a):
    return xp.astype(la.matrix_rank(a[:, :2] @ a[:2, :]), a.dtype)


LINALG_ROWS = [
    row("solve", lambda xp, la, a, b: la.solve(pivoted(xp, a), b), (2, 5, 5), (3, 1, 5, 2)),
    row("solve_triangular", triangular, (5, 5), (5, 3)),
    row("inv", lambda xp, la, a: la.inv(pivoted(xp, a)), (5, 5)),
    row("cholesky", lambda xp, la, a: la.cholesky(symmetric(xp, a)), (5, 5)),
    row("lu", lambda xp, la, a: joined(xp, *la.lu(pivoted(xp, a))), (5, 3)),
    row("qr", qr, (5, 3)),
    row("eigh", eigh, (5, 5)),
    row("eigvalsh", lambda xp, la, a: la.eigvalsh(symmetric(xp, a)), (5, 5)),
    row("svd", svd, (5, 3)),
    row("svdvals", lambda xp, la, a: la.svdvals(dominant(xp, a)), (3, 5)),
    row("matrix_rank", rank, (5, 3)),
    row("pinv", lambda xp, la, a: la.pinv(dominant(xp, a)), (3, 5)),
    row("lstsq", lstsq, (5, 3), (5, 2)),
    row("det", lambda xp, la, a: la.det(pivoted(xp, a) / 2), (4, 4)),
    row("slogdet", lambda xp, la, a: xp.stack(tuple(la.slogdet(pivoted(xp, a)))), (4, 4)),
    row("expm", expm, (3, 3)),
    row("matrix_power", lambda xp, la, a: la.matrix_power(a / 4, 5), (3, 3)),
    row("norm", lambda xp, la, x: la.norm(x, axis=0), (5, 37)),
    row("vector_norm", lambda xp, la, x: la.vector_norm(x, axis=-1, ord=3), (5, 37)),
    row("matrix_norm", lambda xp, la, a: la.matrix_norm(a, ord=1), (2, 5, 7)),
    row("kron", lambda xp, la, a, b: la.kron(a, b), (2, 3), (2, 5, 3)),
    row("outer", lambda xp, la, a, b: la.outer(a, b), (5,), (7,)),
    row("cross", lambda xp, la, a, b: la.cross(a, b, axis=-2), (2, 3, 5), (3, 1)),
    row("diagonal", lambda xp, la, a: la.diagonal(a, offset=-1), (2, 5, 3)),
    row("trace", lambda xp, la, a: la.trace(a, offset=2), (2, 5, 6)),
]
