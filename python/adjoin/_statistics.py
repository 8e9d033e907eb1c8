"""Further reductions, running totals and contractions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from adjoin import _core
from adjoin._apply import Operation, apply, as_tensor
from adjoin._arguments import Integers, integer, integers
from adjoin._dtypes import DTypeLike
from adjoin._errors import ArgumentError, ShapeError
from adjoin._manipulation import broadcast_to, concat
from adjoin._reductions import over, total
from adjoin._tensor import ArrayLike, Tensor


def prod(
    x: ArrayLike,
    /,
    axis: Integers | None = None,
    *,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The product. Integers widen as in `sum`. Derivatives are exact where elements are 0."""
    return total(Operation(_core.prod, over(axis, keepdims)), x, dtype)


def any(x: ArrayLike, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is not 0."""
    return apply(Operation(_core.any, over(axis, keepdims)), x)


def all(x: ArrayLike, /, axis: Integers | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is 0."""
    return apply(Operation(_core.all, over(axis, keepdims)), x)


def count_nonzero(
    x: ArrayLike, /, axis: Integers | None = None, *, keepdims: bool = False
) -> Tensor:
    """How many elements are not 0."""
    return apply(Operation(_core.count_nonzero, over(axis, keepdims), strong=True), x)


def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first greatest element."""
    return apply(Operation(_core.argmax, over(axis, keepdims), strong=True), x)


def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first NaN, or else of the first least element."""
    return apply(Operation(_core.argmin, over(axis, keepdims), strong=True), x)


def var(
    x: ArrayLike, /, axis: Integers | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The sum of squared deviations from the mean, over their number less `correction`."""
    return apply(Operation(_core.var, (*over(axis, keepdims), float(correction))), x)


def std(
    x: ArrayLike, /, axis: Integers | None = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return apply(Operation(_core.std, (*over(axis, keepdims), float(correction))), x)


def diff(
    x: ArrayLike,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Tensor:
    """Each element less the one before it, `n` times over, once the ends have been joined on."""
    x, axis = as_tensor(x), integer(axis)
    edge = [1 if at in (axis, axis + x.ndim) else extent for at, extent in enumerate(x.shape)]
    parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
    if len(parts) > 1:
        x = concat([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    return apply(Operation(_core.diff, (axis, integer(n))), x)


def cumulative_sum(
    x: ArrayLike,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Running sums, after a first 0 if `include_initial`. Only a vector needs no axis."""
    return total(_running(_core.cumulative_sum, x, axis, include_initial), x, dtype)


def cumulative_prod(
    x: ArrayLike,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Running products, after a first 1 if `include_initial`. Only a vector needs no axis."""
    return total(_running(_core.cumulative_prod, x, axis, include_initial), x, dtype)


def _running(
    build: Callable[..., _core.Value], x: ArrayLike, axis: int | None, include_initial: bool
) -> Operation:
    if axis is None and len(shape := as_tensor(x).shape) > 1:
        raise ShapeError(f"{build.__name__}: expected an axis for the shape {shape}, got None")
    return Operation(build, (0 if axis is None else integer(axis), bool(include_initial)))


def einsum(subscripts: str, /, *operands: ArrayLike) -> Tensor:
    """NumPy's `einsum`. Operands meet two at a time, the pair that leaves the least first."""
    if not isinstance(subscripts, str) or not operands:
        raise ArgumentError("einsum: expected a string of subscripts, and then arrays")
    return apply(Operation(_einsum, (subscripts,)), *operands)


def _einsum(*arguments: Any) -> _core.Value:
    return _core.einsum(arguments[-1], arguments[:-1])


def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: int | tuple[Integers, Integers] = 2) -> Tensor:
    """Sums products over the last `axes` axes of x1 and the first of x2, or over two lists."""
    if isinstance(axes, tuple | list) and len(axes) == 2:
        pairs = integers(axes[0]), integers(axes[1])
    elif 0 <= (count := integer(axes)) <= as_tensor(x1).ndim:
        pairs = tuple(range(-count, 0)), tuple(range(count))
    else:
        raise ShapeError(f"tensordot: cannot sum {count} axes of the shape {as_tensor(x1).shape}")
    return apply(Operation(_core.tensordot, pairs), x1, x2)


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The dot product of `conj(x1)` and x2 along one axis. The other axes broadcast."""
    return apply(Operation(_core.vecdot, (integer(axis),)), x1, x2)
