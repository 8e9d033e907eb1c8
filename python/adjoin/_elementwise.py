"""Elementwise operations. Operands broadcast as in NumPy, and promote as in JAX."""

from adjoin import _core
from adjoin._apply import Operation, apply, as_tensor
from adjoin._array import Array
from adjoin._devices import Device
from adjoin._dtypes import DTypeLike, as_dtype
from adjoin._tensor import ArrayLike, Tensor


def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: Device | str | None = None
) -> Tensor:
    """Converts. Floats become integers by truncation, saturating at the limits; NaN becomes 0.

    A complex number becomes a real one by losing its imaginary part.
    Without `copy`, an array that already has the dtype is returned as it is.
    """
    if device is not None and isinstance(tensor := as_tensor(x), Array):
        x = tensor.to_device(device)
    if not copy and isinstance(x, Tensor) and x.dtype is as_dtype(dtype) and not x._weak:
        return x
    return apply(Operation(_core.astype, (as_dtype(dtype).value,), strong=True), x)


def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 where the condition holds, else x2. The other branch adds nothing to a derivative."""
    return apply(Operation(_core.where, apart=1, takes_scalars=True), condition, x1, x2)


def negative(x: ArrayLike, /) -> Tensor:
    """-x."""
    return apply(Operation(_core.negative), x)


def abs(x: ArrayLike, /) -> Tensor:
    """|x|. Its derivative at 0 is 0."""
    return apply(Operation(_core.abs), x)


def sign(x: ArrayLike, /) -> Tensor:
    """-1, 0 or 1; NaN for NaN."""
    return apply(Operation(_core.sign), x)


def square(x: ArrayLike, /) -> Tensor:
    """x * x."""
    return apply(Operation(_core.square), x)


def reciprocal(x: ArrayLike, /) -> Tensor:
    """1 / x."""
    return apply(Operation(_core.reciprocal), x)


def sqrt(x: ArrayLike, /) -> Tensor:
    """The square root."""
    return apply(Operation(_core.sqrt), x)


def rsqrt(x: ArrayLike, /) -> Tensor:
    """1 / sqrt(x)."""
    return apply(Operation(_core.rsqrt), x)


def exp(x: ArrayLike, /) -> Tensor:
    """e to the power x."""
    return apply(Operation(_core.exp), x)


def expm1(x: ArrayLike, /) -> Tensor:
    """exp(x) - 1, accurate near 0."""
    return apply(Operation(_core.expm1), x)


def log(x: ArrayLike, /) -> Tensor:
    """The natural logarithm."""
    return apply(Operation(_core.log), x)


def log1p(x: ArrayLike, /) -> Tensor:
    """log(1 + x), accurate near 0."""
    return apply(Operation(_core.log1p), x)


def sin(x: ArrayLike, /) -> Tensor:
    """The sine of an angle in radians."""
    return apply(Operation(_core.sin), x)


def cos(x: ArrayLike, /) -> Tensor:
    """The cosine of an angle in radians."""
    return apply(Operation(_core.cos), x)


def tanh(x: ArrayLike, /) -> Tensor:
    """The hyperbolic tangent."""
    return apply(Operation(_core.tanh), x)


def erf(x: ArrayLike, /) -> Tensor:
    """The error function."""
    return apply(Operation(_core.erf), x)


def floor(x: ArrayLike, /) -> Tensor:
    """The largest whole number that is not above x."""
    return apply(Operation(_core.floor), x)


def ceil(x: ArrayLike, /) -> Tensor:
    """The smallest whole number that is not below x."""
    return apply(Operation(_core.ceil), x)


def round(x: ArrayLike, /) -> Tensor:
    """The nearest whole number, ties to even."""
    return apply(Operation(_core.round), x)


def isnan(x: ArrayLike, /) -> Tensor:
    """Whether x is NaN."""
    return apply(Operation(_core.isnan), x)


def isinf(x: ArrayLike, /) -> Tensor:
    """Whether x is infinite."""
    return apply(Operation(_core.isinf), x)


def isfinite(x: ArrayLike, /) -> Tensor:
    """Whether x is neither infinite nor NaN."""
    return apply(Operation(_core.isfinite), x)


def logical_not(x: ArrayLike, /) -> Tensor:
    """Whether x is 0."""
    return apply(Operation(_core.logical_not), x)


def add(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 + x2."""
    return apply(Operation(_core.add, takes_scalars=True), x1, x2)


def subtract(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 - x2."""
    return apply(Operation(_core.subtract, takes_scalars=True), x1, x2)


def multiply(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 * x2."""
    return apply(Operation(_core.multiply, takes_scalars=True), x1, x2)


def divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 / x2, as floats."""
    return apply(Operation(_core.divide, takes_scalars=True, floats=True), x1, x2)


def floor_divide(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 / x2, rounded toward minus infinity. An integer divided by 0 gives 0."""
    return apply(Operation(_core.floor_divide, takes_scalars=True), x1, x2)


def remainder(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 % x2, which has the sign of x2. An integer's remainder by 0 is 0."""
    return apply(Operation(_core.remainder, takes_scalars=True), x1, x2)


def pow(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 to the power x2."""
    if type(x2) is int:
        # Known when compiling, so that a small power becomes products.
        return apply(Operation(_core.pow, (x2,)), x1)
    return apply(Operation(_core.pow, takes_scalars=True), x1, x2)


def maximum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The larger, or NaN if either is. Ties share the derivative equally."""
    return apply(Operation(_core.maximum, takes_scalars=True), x1, x2)


def minimum(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The smaller, or NaN if either is. Ties share the derivative equally."""
    return apply(Operation(_core.minimum, takes_scalars=True), x1, x2)


def equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 == x2."""
    return apply(Operation(_core.equal, takes_scalars=True), x1, x2)


def not_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 != x2."""
    return apply(Operation(_core.not_equal, takes_scalars=True), x1, x2)


def less(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 < x2."""
    return apply(Operation(_core.less, takes_scalars=True), x1, x2)


def less_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 <= x2."""
    return apply(Operation(_core.less_equal, takes_scalars=True), x1, x2)


def greater(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 > x2."""
    return apply(Operation(_core.greater, takes_scalars=True), x1, x2)


def greater_equal(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """x1 >= x2."""
    return apply(Operation(_core.greater_equal, takes_scalars=True), x1, x2)


def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether neither is 0."""
    return apply(Operation(_core.logical_and, takes_scalars=True), x1, x2)


def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether either is not 0."""
    return apply(Operation(_core.logical_or, takes_scalars=True), x1, x2)
