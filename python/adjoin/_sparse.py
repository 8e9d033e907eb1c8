"""Sparse matrices in compressed rows, with their products and direct solves."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, overload

from adjoin import _core
from adjoin._apply import apply_all, as_array, as_tensor
from adjoin._arguments import Integers, integer, integers
from adjoin._array import Array
from adjoin._dtypes import DType
from adjoin._elementwise import astype
from adjoin._errors import DTypeError
from adjoin._jit import stage_or_run
from adjoin._records import Record
from adjoin._tensor import ArrayLike, Tensor
from adjoin._trace import Trace, active_trace
from adjoin._value import Value


class CSR(Record):
    """A sparse matrix. Row i has the entries from `row_ptr[i]` up to `row_ptr[i + 1]`.

    They may be in any order, and repeated ones add. Values are float32 or float64, and indices
    int32 or int64. Using a malformed pattern raises IndexError, which names the row.

    A matrix is a tree of its three arrays. Derivatives vary only the values, so its gradient is a
    matrix with the same pattern.
    """

    __slots__ = ("col_idx", "row_ptr", "shape", "values")
    _children = ("values", "col_idx", "row_ptr")
    _statics = ("shape",)
    _fixed = ("col_idx", "row_ptr")
    # Makes NumPy leave `ndarray @ matrix` to us.
    __array_ufunc__ = None

    def __init__(
        self, values: ArrayLike, col_idx: ArrayLike, row_ptr: ArrayLike, shape: Integers
    ) -> None:
        self.values = _as_values(values)
        self.col_idx = _as_strong(col_idx)
        self.row_ptr = _as_strong(row_ptr)
        self.shape = integers(shape)
        # The library checks the types.
        graph = _core.Graph("CSR")
        values, col_idx, row_ptr = (
            graph.input(name, part.shape, part.dtype.value)
            for name, part in zip(self._children, self._parts, strict=True)
        )
        _core.CSR(values, col_idx, row_ptr, self.shape)

    @staticmethod
    def from_scipy(matrix: Any, /) -> CSR:
        """A copy of a SciPy matrix or array in any format. Integers and bools become float64."""
        if not hasattr(matrix, "tocsr"):
            raise DTypeError(f"from_scipy: expected a sparse matrix, got {type(matrix).__name__}")
        rows = matrix.tocsr()
        values = rows.data.astype("float64") if rows.dtype.kind in "biu" else rows.data
        parts = (values[: rows.nnz], rows.indices[: rows.nnz], rows.indptr)
        values, col_idx, row_ptr = (_core.host_copy(_core.view(part)) for part in parts)
        return CSR(values, col_idx, row_ptr, rows.shape)

    @staticmethod
    def from_triplets(
        values: ArrayLike, rows: ArrayLike, columns: ArrayLike, shape: Integers
    ) -> CSR:
        """The matrix with `values[i]` at (`rows[i]`, `columns[i]`). Repeated entries add.

        If the indices are arrays, the result has each entry once, in order. If they are traced, it
        has an entry for each triplet.
        """
        entries, places = _as_values(values), (_as_strong(rows), _as_strong(columns))
        extents = integers(shape)

        def build(trace: Trace) -> CSR:
            down, across = (_known(trace, each) for each in places)
            assembled = _core.from_triplets(trace.lift(entries)._node, down, across, extents)
            return _wrap(assembled, extents)

        matrix: CSR = stage_or_run(build, (entries, places))
        return matrix

    def to_scipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_array`."""
        import numpy as np
        import scipy.sparse

        values, col_idx, row_ptr = (_on_host(part, "to convert it") for part in self._parts)
        # SciPy would trust a malformed pattern.
        _core.check_pattern(col_idx, row_ptr, self.shape)
        parts = tuple(np.array(part) for part in (values, col_idx, row_ptr))
        return scipy.sparse.csr_array(parts, shape=self.shape)

    @property
    def dtype(self) -> DType:
        """That of the values."""
        return self.values.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return self.col_idx.size

    @property
    def T(self) -> CSR:  # noqa: N802
        """The transposed matrix. Its rows are in order, and it keeps repeated entries apart."""
        shape = self.shape[::-1]
        if (trace := active_trace(self._parts)) is not None:
            return _wrap(self._with_known_pattern(trace).transpose(), shape)
        values, col_idx, row_ptr = apply_all(_transposed, (self.shape,), *self._parts)
        return CSR(values, col_idx, row_ptr, shape)

    def with_values(self, values: ArrayLike, /) -> CSR:
        """A matrix with the same pattern."""
        return CSR(values, self.col_idx, self.row_ptr, self.shape)

    def diagonal(self) -> Tensor:
        """The main diagonal, as a vector."""
        return self._apply(_core.CSR.diagonal)

    def to_dense(self) -> Tensor:
        """The matrix with its zeros."""
        return self._apply(_core.CSR.to_dense)

    @overload
    def __matmul__(self, other: CSR) -> CSR: ...
    @overload
    def __matmul__(self, other: Tensor | Sequence[Any]) -> Tensor: ...
    @overload
    def __matmul__(self, other: ArrayLike) -> Any: ...
    def __matmul__(self, other: ArrayLike) -> Any:
        if isinstance(other, CSR):
            return matmul(self, other)
        return self._apply(_core.CSR.matmul, self._dense(other))

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return self._apply(_core.CSR.rmatmul, self._dense(other))

    def __repr__(self) -> str:
        parts = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._children)
        return f"CSR({parts}, shape={self.shape})"

    @property
    def _parts(self) -> tuple[Array | Value, Array | Value, Array | Value]:
        return self.values, self.col_idx, self.row_ptr

    def _dense(self, operand: ArrayLike) -> Tensor:
        """Python's numbers take the dtype of the matrix."""
        tensor = as_tensor(operand)
        return astype(tensor, self.dtype) if tensor._weak else tensor

    def _apply(
        self, method: Callable[..., _core.Value], *operands: ArrayLike, flags: tuple[bool, ...] = ()
    ) -> Tensor:
        return apply_all(_call, ((method, self.shape, flags),), *self._parts, *operands)[0]

    def _lifted(self, trace: Trace) -> _core.CSR:
        values, col_idx, row_ptr = (trace.lift(part)._node for part in self._parts)
        return _core.CSR(values, col_idx, row_ptr, self.shape)

    def _with_known_pattern(self, trace: Trace) -> _core.CSR:
        col_idx, row_ptr = _known(trace, self.col_idx), _known(trace, self.row_ptr)
        return _core.CSR(trace.lift(self.values)._node, col_idx, row_ptr, self.shape)


def _as_strong(operand: ArrayLike) -> Array | Value:
    tensor = as_tensor(operand)
    if not tensor._weak:
        return tensor
    return Value(tensor._node) if isinstance(tensor, Value) else _core.with_weak(tensor, False)


def _as_values(operand: ArrayLike) -> Array | Value:
    tensor = as_tensor(operand)
    return _as_strong(astype(tensor, DType.float64) if tensor._weak else tensor)


def _on_host(operand: ArrayLike, purpose: str) -> Array:
    tensor = as_array(operand, purpose, "Do this outside the function.")
    return tensor if tensor.device == "cpu" else _core.host_copy(tensor)


def _known(trace: Trace, indices: Array | Value) -> _core.Value:
    """An array becomes a constant, so that the library can work out patterns from it now."""
    return (
        indices._node if isinstance(indices, Value) else trace.graph.constant(_on_host(indices, ""))
    )


def _wrap(matrix: _core.CSR, shape: Sequence[int]) -> CSR:
    values, col_idx, row_ptr = map(Value, matrix.parts())
    return CSR(values, col_idx, row_ptr, shape)


def _call(
    values: _core.Value, col_idx: _core.Value, row_ptr: _core.Value, *rest: Any
) -> list[_core.Value]:
    *operands, (method, shape, flags) = rest
    return [method(_core.CSR(values, col_idx, row_ptr, shape), *operands, *flags)]


def _transposed(*arguments: Any) -> list[_core.Value]:
    return _core.CSR(*arguments).transpose().parts()


def _require_matrix(operation: str, matrix: object) -> None:
    if not isinstance(matrix, CSR):
        advice = "; use CSR.from_scipy" if hasattr(matrix, "tocsr") else ""
        raise DTypeError(f"{operation}: expected a CSR matrix, got {type(matrix).__name__}{advice}")


def matmul(a: CSR, b: CSR, /, *, size: int | None = None) -> CSR:
    """The product of two sparse matrices, as `a @ b`. It has each of its entries once, in order.

    If a pattern is traced, `size` must be given. The result then has that many entries: one for
    each product of two entries, and then zeros. More products than that raise IndexError.
    """
    _require_matrix("matmul", a)
    _require_matrix("matmul", b)

    def build(trace: Trace) -> CSR:
        if size is None:
            product = a._with_known_pattern(trace).times(b._with_known_pattern(trace), None)
        else:
            product = a._lifted(trace).times(b._lifted(trace), integer(size))
        return _wrap(product, (a.shape[0], b.shape[1]))

    matrix: CSR = stage_or_run(build, (a, b))
    return matrix


def csr_transpose_pattern(
    col_idx: ArrayLike, row_ptr: ArrayLike, shape: Integers
) -> tuple[Array, Array]:
    """The `col_idx` and `row_ptr` of the transposed matrix, computed now, on the host."""
    col_idx, row_ptr = (_on_host(part, "to transpose a pattern") for part in (col_idx, row_ptr))
    return _core.csr_transpose_pattern(col_idx, row_ptr, integers(shape))


def transpose_values(a: CSR, col_idx_t: ArrayLike, row_ptr_t: ArrayLike, /) -> Tensor:
    """The values of the transposed matrix, whose pattern `csr_transpose_pattern` gave."""
    _require_matrix("transpose_values", a)
    return a._apply(_core.CSR.transpose_values, _as_strong(col_idx_t), _as_strong(row_ptr_t))


class Factorization(Record):
    """What `factorize` returns: a tree, which keeps its factors in memory while it lives."""

    __slots__ = ("_factors", "matrix")
    _children = ("matrix", "_factors")
    _fixed = ("_factors",)

    def __init__(self, matrix: CSR, /) -> None:
        _require_matrix("factorize", matrix)
        self.matrix = matrix
        self._factors = matrix._apply(_core.CSR.factors)

    def solve(self, b: ArrayLike, /, *, transposed: bool = False) -> Tensor:
        """The x for which A x = b, or Aᵀ x = b. `b` is a vector or a matrix."""
        operands = (self._factors, self.matrix._dense(b))
        return self.matrix._apply(_core.CSR.solve_with, *operands, flags=(bool(transposed),))

    __call__ = solve


def factorize(a: CSR, /) -> Factorization:
    """The Cholesky factors of a symmetric positive definite matrix, or else its LU factors.

    They serve any number of solves, and their derivatives. A singular matrix raises ArgumentError,
    which names a row.
    """
    return Factorization(a)


def solve(a: CSR, b: ArrayLike, /) -> Tensor:
    """The x for which A x = b, as `factorize(a).solve(b)`."""
    _require_matrix("solve", a)
    return a._apply(_core.CSR.solve, a._dense(b))


class DirectSolveCounts(NamedTuple):
    """What direct solves have done in this process."""

    orderings: int
    cholesky_factorizations: int
    lu_factorizations: int
    #: The factors that are in memory now.
    live_factors: int


def direct_solve_counts() -> DirectSolveCounts:
    """Shows whether a program reuses its orderings and factors."""
    return DirectSolveCounts(*_core.direct_solve_counts())


def load_matrix_market(source: str | os.PathLike[str] | bytes | bytearray | memoryview, /) -> CSR:
    """Reads a real, integer or pattern matrix from a file or its bytes, with float64 values."""
    if isinstance(source, bytes | bytearray | memoryview):
        return CSR(*_core.load_matrix_market_bytes(bytes(source)))
    return CSR(*_core.load_matrix_market_file(os.fsencode(source)))


def save_matrix_market(path: str | os.PathLike[str], a: CSR, /) -> None:
    """Replaces `path` atomically, with every value exact."""
    _require_matrix("save_matrix_market", a)
    values, col_idx, row_ptr = (_on_host(part, "to save it") for part in a._parts)
    _core.save_matrix_market(os.fsencode(path), values, col_idx, row_ptr, a.shape)
