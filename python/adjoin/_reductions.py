"""Reductions and matrix products. Without `axis`, a reduction is over all axes."""

from __future__ import annotations

from typing import Any

from adjoin import _core
from adjoin._apply import Operation, apply
from adjoin._arguments import Integers, optional_integers
from adjoin._dtypes import DTypeLike
from adjoin._elementwise import astype
from adjoin._tensor import ArrayLike, Tensor


def over(axis: Integers | None, keepdims: bool) -> tuple[Any, ...]:
    """The options of a reduction."""
    return optional_integers(axis), bool(keepdims)


def total(operation: Operation, x: ArrayLike, dtype: DTypeLike | None) -> Tensor:
    """A sum or a product in `dtype`, or else in the dtype that the operation widens to."""
    if dtype is None:
        return apply(operation, x)
    return astype(apply(operation, astype(x, dtype)), dtype)


def sum(
    x: ArrayLike,
    /,
    axis: Integers | None = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum. Without `dtype`, bools and narrow integers are summed as 64-bit integers."""
    return total(Operation(_core.sum, over(axis, keepdims)), x, dtype)


def mean(x: ArrayLike, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean, as a float."""
    return apply(Operation(_core.mean, over(axis, keepdims)), x)


def max(x: ArrayLike, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if any is. Ties share the derivative equally."""
    return apply(Operation(_core.max, over(axis, keepdims)), x)


def min(x: ArrayLike, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if any is. Ties share the derivative equally."""
    return apply(Operation(_core.min, over(axis, keepdims)), x)


def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The matrix product. Vectors are promoted to matrices, and leading axes broadcast."""
    return apply(Operation(_core.matmul), x1, x2)
