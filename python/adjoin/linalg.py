"""Dense linear algebra: the array API standard's extension, and a few of SciPy's functions.

Matrices are in the last two axes, and the axes before them are a batch, which broadcasts. Solves
and factorisations take float32 and float64, and convert integers. They raise no error about a
matrix's values: failure shows as NaN or infinity.
"""

from __future__ import annotations

import importlib.util
import os
from typing import Any, Literal, NamedTuple, SupportsFloat

from adjoin import _core
from adjoin._apply import Operation, apply, apply_all, as_tensor
from adjoin._arguments import Integers, integer, optional_integers
from adjoin._dtype_functions import result_type
from adjoin._dtypes import DTypeLike
from adjoin._elementwise import astype
from adjoin._errors import ArgumentError
from adjoin._manipulation import matrix_transpose
from adjoin._reductions import matmul, total
from adjoin._statistics import tensordot, vecdot
from adjoin._tensor import ArrayLike, Tensor

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "expm",
    "inv",
    "kron",
    "lstsq",
    "lu",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class LU(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class Eigh(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class Slogdet(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _prefer_packaged_lapack() -> None:
    # Importing the package would load its library now, and among the process's global symbols.
    spec = importlib.util.find_spec("scipy_openblas32")
    if spec is None or spec.origin is None:
        return
    folder = os.path.join(os.path.dirname(spec.origin), "lib")  # pathlib is slow to import.
    for name in os.listdir(folder) if os.path.isdir(folder) else []:
        if name.startswith("libscipy_openblas") and name.endswith(".so"):
            _core.prefer_lapack(os.path.join(folder, name))


_prefer_packaged_lapack()


def _choose(operation: str, option: str, given: Any, meanings: dict[Any, Any]) -> Any:
    if not isinstance(given, str | int | None) or given not in meanings:
        choices = ", ".join(map(repr, meanings))
        raise ArgumentError(f"{operation}: expected {option} to be one of {choices}, got {given!r}")
    return meanings[given]


def _number(operation: str, option: str, given: Any) -> float:
    if not isinstance(given, SupportsFloat) or getattr(given, "ndim", 0) != 0:
        raise ArgumentError(f"{operation}: expected a number for {option}, got {given!r}")
    return float(given)


def _tolerance(operation: str, given: float | None) -> float | None:
    return None if given is None else _number(operation, "the tolerance", given)


def _order(operation: str, given: float | str) -> float | str:
    return given if isinstance(given, str) else _number(operation, "ord", given)


_READS_LOWER = {None: None, "L": True, "U": False}


def solve(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x with x1 @ x = x2. `x2` is a vector if it has one axis, and otherwise matrices."""
    return apply(Operation(_core.linalg_solve, floats=True), x1, x2)


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: Literal[0, 1, 2, "N", "T", "C"] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
) -> Tensor:
    """As `solve`, with one triangle of `a`, or with its transpose if `trans` is 1 or "T"."""
    meanings = {0: False, 1: True, 2: True, "N": False, "T": True, "C": True}
    is_transposed = _choose("solve_triangular", "trans", trans, meanings)
    options = (bool(lower), is_transposed, bool(unit_diagonal))
    return apply(Operation(_core.linalg_solve_triangular, options, floats=True), a, b)


def inv(x: ArrayLike, /) -> Tensor:
    """The inverse."""
    return apply(Operation(_core.linalg_inv), x)


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """The triangular factor of (x + x.mT) / 2. All NaN unless that is positive definite."""
    return apply(Operation(_core.linalg_cholesky, (not upper,)), x)


def lu(a: ArrayLike, *, p_indices: bool = False) -> LU:
    """a = P @ L @ U, with partial pivoting. With `p_indices`, a = L[P] @ U."""
    return LU(*apply_all(_core.linalg_lu, (bool(p_indices),), a))


def qr(x: ArrayLike, /, mode: Literal["reduced", "complete"] = "reduced") -> QR:
    """x = Q @ R. A complete Q is square."""
    is_complete = _choose("qr", "mode", mode, {"reduced": False, "complete": True})
    return QR(*apply_all(_core.linalg_qr, (is_complete,), x))


def eigh(x: ArrayLike, /, UPLO: Literal["L", "U"] | None = None) -> Eigh:  # noqa: N803
    """Ascending eigenvalues, and eigenvectors in columns.

    The symmetric matrix is (x + x.mT) / 2, unless `UPLO` names the only triangle to read.
    """
    return Eigh(*apply_all(_core.linalg_eigh, (_choose("eigh", "UPLO", UPLO, _READS_LOWER),), x))


def eigvalsh(x: ArrayLike, /, UPLO: Literal["L", "U"] | None = None) -> Tensor:  # noqa: N803
    """The eigenvalues of `eigh`."""
    return apply(
        Operation(_core.linalg_eigvalsh, (_choose("eigvalsh", "UPLO", UPLO, _READS_LOWER),)), x
    )


def svd(x: ArrayLike, /, full_matrices: bool = True) -> SVD:
    """x = U @ diag(S) @ Vh, with S descending. With `full_matrices`, U and Vh are square."""
    return SVD(*apply_all(_core.linalg_svd, (bool(full_matrices),), x))


def svdvals(x: ArrayLike, /) -> Tensor:
    """The singular values, descending."""
    return apply(Operation(_core.linalg_svdvals), x)


def matrix_rank(x: ArrayLike, /, *, rtol: float | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the largest.

    By default `rtol` is the longer side times the dtype's epsilon.
    """
    return apply(
        Operation(_core.linalg_matrix_rank, (_tolerance("matrix_rank", rtol),), strong=True), x
    )


def pinv(x: ArrayLike, /, rtol: float | None = None) -> Tensor:
    """The pseudo-inverse, at the rank that `matrix_rank` gives."""
    return apply(Operation(_core.linalg_pinv, (_tolerance("pinv", rtol),)), x)


def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> LeastSquares:
    """The shortest x that minimises ‖a @ x - b‖, and ‖a @ x - b‖², for each column of `b`.

    `rcond` is the `rtol` of `matrix_rank`.
    """
    operands = [as_tensor(a), as_tensor(b)]
    dtype = result_type(*operands)
    operands = [as_tensor(astype(x, dtype)) if x._weak else x for x in operands]
    return LeastSquares(*apply_all(_core.linalg_lstsq, (_tolerance("lstsq", rcond),), *operands))


def det(x: ArrayLike, /) -> Tensor:
    """The determinant. Its first and second derivatives hold at singular matrices too."""
    return apply(Operation(_core.linalg_det), x)


def slogdet(x: ArrayLike, /) -> Slogdet:
    """The determinant's sign and the logarithm of its magnitude: 0 and -inf if it is 0."""
    return Slogdet(*apply_all(_core.linalg_slogdet, (), x))


def expm(a: ArrayLike, /) -> Tensor:
    """The matrix exponential."""
    return apply(Operation(_core.linalg_expm), a)


def matrix_power(x: ArrayLike, n: int, /) -> Tensor:
    """The product of `n` copies of `x`, or of its inverse if `n` is negative."""
    return apply(Operation(_core.linalg_matrix_power, (integer(n),)), x)


def vector_norm(
    x: ArrayLike, /, *, axis: Integers | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """The norm of the elements along `axis`, or of all."""
    options = (_number("vector_norm", "ord", ord), optional_integers(axis), bool(keepdims))
    return apply(Operation(_core.linalg_vector_norm, options), x)


def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """`ord` is "fro", "nuc", or 1, 2 or inf with either sign."""
    return apply(
        Operation(_core.linalg_matrix_norm, (_order("matrix_norm", ord), bool(keepdims))), x
    )


def norm(
    x: ArrayLike,
    ord: float | str | None = None,
    axis: Integers | None = None,
    keepdims: bool = False,
) -> Tensor:
    """NumPy's: a vector norm over one axis, or a matrix norm over two.

    Without `ord`, the root of the sum of squares over any axes.
    """
    order = None if ord is None else _order("norm", ord)
    options = (order, optional_integers(axis), bool(keepdims))
    return apply(Operation(_core.linalg_norm, options), x)


def kron(a: ArrayLike, b: ArrayLike) -> Tensor:
    """NumPy's Kronecker product, which is over all axes."""
    return apply(Operation(_core.linalg_kron), a, b)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The outer product of two vectors."""
    return apply(Operation(_core.linalg_outer), x1, x2)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The cross product of the vectors along `axis`. The other axes broadcast."""
    return apply(Operation(_core.linalg_cross, (integer(axis),)), x1, x2)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """The diagonal that lies `offset` columns to the right of the main one."""
    return apply(Operation(_core.linalg_diagonal, (integer(offset),)), x)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The `sum` of that diagonal."""
    return total(Operation(_core.linalg_trace, (integer(offset),)), x, dtype)
