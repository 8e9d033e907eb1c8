"""Making complex numbers, and taking them apart. A real number has an imaginary part of 0."""

from adjoin import _core
from adjoin._apply import Operation, apply
from adjoin._tensor import ArrayLike, Tensor


def make_complex(real: ArrayLike, imag: ArrayLike, /) -> Tensor:
    """real + i * imag. Unlike that sum, it keeps infinities and the signs of zeros."""
    return apply(Operation(_core.make_complex, takes_scalars=True), real, imag)


def real(x: ArrayLike, /) -> Tensor:
    """The real part."""
    return apply(Operation(_core.real), x)


def imag(x: ArrayLike, /) -> Tensor:
    """The imaginary part."""
    return apply(Operation(_core.imag), x)


def conj(x: ArrayLike, /) -> Tensor:
    """The complex conjugate."""
    return apply(Operation(_core.conj), x)


def angle(x: ArrayLike, /) -> Tensor:
    """The angle from the positive real axis, from -pi to pi."""
    return apply(Operation(_core.angle), x)
