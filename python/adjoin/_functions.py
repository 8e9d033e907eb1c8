"""Further elementwise operations: on bits, and the rarer functions of real numbers."""

from __future__ import annotations

from adjoin import _core
from adjoin._apply import Operation, apply
from adjoin._dtypes import DTypeLike, as_dtype
from adjoin._elementwise import maximum, minimum
from adjoin._tensor import ArrayLike, Tensor


def bitcast(x: ArrayLike, dtype: DTypeLike, /) -> Tensor:
    """The bits of x, read as a dtype of the same width. Its derivative is 0."""
    return apply(Operation(_core.bitcast_value, (as_dtype(dtype).value,), strong=True), x)


def clip(x: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
    """`minimum(maximum(x, min), max)`, without the bounds that are None."""
    raised = positive(x) if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


def positive(x: ArrayLike, /) -> Tensor:
    """x itself."""
    return apply(Operation(_core.positive), x)


def trunc(x: ArrayLike, /) -> Tensor:
    """Rounds toward 0."""
    return apply(Operation(_core.trunc), x)


def signbit(x: ArrayLike, /) -> Tensor:
    """Whether the sign bit is set, as it is in -0."""
    return apply(Operation(_core.signbit), x)


def tan(x: ArrayLike, /) -> Tensor:
    """The tangent."""
    return apply(Operation(_core.tan), x)


def asin(x: ArrayLike, /) -> Tensor:
    """The inverse sine."""
    return apply(Operation(_core.asin), x)


def acos(x: ArrayLike, /) -> Tensor:
    """The inverse cosine."""
    return apply(Operation(_core.acos), x)


def atan(x: ArrayLike, /) -> Tensor:
    """The inverse tangent."""
    return apply(Operation(_core.atan), x)


def sinh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic sine."""
    return apply(Operation(_core.sinh), x)


def cosh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic cosine."""
    return apply(Operation(_core.cosh), x)


def asinh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic sine."""
    return apply(Operation(_core.asinh), x)


def acosh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic cosine."""
    return apply(Operation(_core.acosh), x)


def atanh(x: ArrayLike, /) -> Tensor:
    """The inverse hyperbolic tangent."""
    return apply(Operation(_core.atanh), x)


def log2(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 2, exact for powers of 2."""
    return apply(Operation(_core.log2), x)


def log10(x: ArrayLike, /) -> Tensor:
    """The logarithm to base 10, exact for the powers of 10 that the dtype holds."""
    return apply(Operation(_core.log10), x)


def bitwise_invert(x: ArrayLike, /) -> Tensor:
    """~x, for integers or bools."""
    return apply(Operation(_core.bitwise_invert), x)


def atan2(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The angle of the point (x2, x1), in [-π, π]."""
    return apply(Operation(_core.atan2, takes_scalars=True, floats=True), x1, x2)


def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """sqrt(x1² + x2²), without overflow. Its derivative at the origin is 0."""
    return apply(Operation(_core.hypot, takes_scalars=True, floats=True), x1, x2)


def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """log(exp(x1) + exp(x2)), without overflow."""
    return apply(Operation(_core.logaddexp, takes_scalars=True, floats=True), x1, x2)


def copysign(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The magnitude of x1 with the sign of x2."""
    return apply(Operation(_core.copysign, takes_scalars=True, floats=True), x1, x2)


def nextafter(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The float next to x1 in the direction of x2. Its derivative is that of x1."""
    return apply(Operation(_core.nextafter, takes_scalars=True, floats=True), x1, x2)


def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether exactly one is true."""
    return apply(Operation(_core.logical_xor, apart=1), x1, x2)


def bitwise_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 & x2, for integers or bools."""
    return apply(Operation(_core.bitwise_and, takes_scalars=True), x1, x2)


def bitwise_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 | x2, for integers or bools."""
    return apply(Operation(_core.bitwise_or, takes_scalars=True), x1, x2)


def bitwise_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 ^ x2, for integers or bools."""
    return apply(Operation(_core.bitwise_xor, takes_scalars=True), x1, x2)


def bitwise_left_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 << x2. A count that is negative, or the width or more, shifts every bit out."""
    return apply(Operation(_core.bitwise_left_shift, takes_scalars=True), x1, x2)


def bitwise_right_shift(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 >> x2. Shifts in copies of the sign bit if x1 is signed, and zeros otherwise."""
    return apply(Operation(_core.bitwise_right_shift, takes_scalars=True), x1, x2)
