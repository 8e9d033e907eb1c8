"""Reductions and matrix products. Without `axis`, a reduction is over all axes."""

from __future__ import annotations

from collections.abc import Callable

from adjoin import _core
from adjoin._apply import Operation, apply
from adjoin._arguments import Integers, integers
from adjoin._dtypes import DTypeLike
from adjoin._elementwise import astype
from adjoin._tensor import ArrayLike, Tensor


def sum(
    x: ArrayLike,
    /,
    axis: Integers | None = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum. Without `dtype`, bools and narrow integers are summed as 64-bit integers."""
    if dtype is None:
        return _reduce(_core.sum, x, axis, keepdims)
    return astype(_reduce(_core.sum, astype(x, dtype), axis, keepdims), dtype)


def mean(x: ArrayLike, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean, as a float."""
    return _reduce(_core.mean, x, axis, keepdims)


def max(x: ArrayLike, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if any is. Ties share the derivative equally."""
    return _reduce(_core.max, x, axis, keepdims)


def min(x: ArrayLike, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if any is. Ties share the derivative equally."""
    return _reduce(_core.min, x, axis, keepdims)


def _reduce(
    build: Callable[..., _core.Value], x: ArrayLike, axis: Integers | None, keepdims: bool
) -> Tensor:
    return apply(Operation(build, (None if axis is None else integers(axis), bool(keepdims))), x)


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The matrix product. Vectors are promoted to matrices, and leading axes broadcast."""
    return apply(Operation(_core.matmul), x1, x2)
