"""Discrete Fourier transforms of any length, with NumPy's arguments and scaling.

`norm` names the direction that is divided by the length: "backward" or "forward". With "ortho",
both are divided by its square root.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Literal, TypeAlias

from adjoin import _core
from adjoin._apply import Operation, apply
from adjoin._arguments import Integers, integer, optional_integer, optional_integers
from adjoin._creation import zeros
from adjoin._devices import Device
from adjoin._dtypes import DEFAULT, DTypeLike
from adjoin._tensor import ArrayLike, Tensor

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
    "stft",
]

_Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
_Build: TypeAlias = Callable[..., _core.Value]


def _name_of(norm: _Norm) -> str:
    return "backward" if norm is None else str(norm)


def _along_axis(build: _Build, x: ArrayLike, n: int | None, axis: int, norm: _Norm) -> Tensor:
    return apply(Operation(build, (optional_integer(n), integer(axis), _name_of(norm))), x)


def _along_axes(
    build: _Build, x: ArrayLike, s: Integers | None, axes: Integers | None, norm: _Norm
) -> Tensor:
    options = (optional_integers(s), optional_integers(axes), _name_of(norm))
    return apply(Operation(build, options), x)


def fft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: _Norm = None) -> Tensor:
    """The discrete Fourier transform along one axis, which is first cut or padded to `n`."""
    return _along_axis(_core.fft, x, n, axis, norm)


def ifft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: _Norm = None) -> Tensor:
    """The inverse of `fft`."""
    return _along_axis(_core.ifft, x, n, axis, norm)


def rfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: _Norm = None) -> Tensor:
    """The first `n // 2 + 1` frequencies of a real signal."""
    return _along_axis(_core.rfft, x, n, axis, norm)


def irfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: _Norm = None) -> Tensor:
    """The real signal with these first frequencies. For m of them, `n` defaults to 2 (m - 1)."""
    return _along_axis(_core.irfft, x, n, axis, norm)


def hfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: _Norm = None) -> Tensor:
    """The real spectrum of the Hermitian signal whose first half is `x`."""
    return _along_axis(_core.hfft, x, n, axis, norm)


def ihfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: _Norm = None) -> Tensor:
    """The inverse of `hfft`."""
    return _along_axis(_core.ihfft, x, n, axis, norm)


def fftn(
    x: ArrayLike, /, s: Integers | None = None, axes: Integers | None = None, norm: _Norm = None
) -> Tensor:
    """`fft` along several axes, by default all, which are first cut or padded to `s`."""
    return _along_axes(_core.fftn, x, s, axes, norm)


def ifftn(
    x: ArrayLike, /, s: Integers | None = None, axes: Integers | None = None, norm: _Norm = None
) -> Tensor:
    """The inverse of `fftn`."""
    return _along_axes(_core.ifftn, x, s, axes, norm)


def rfftn(
    x: ArrayLike, /, s: Integers | None = None, axes: Integers | None = None, norm: _Norm = None
) -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _along_axes(_core.rfftn, x, s, axes, norm)


def irfftn(
    x: ArrayLike, /, s: Integers | None = None, axes: Integers | None = None, norm: _Norm = None
) -> Tensor:
    """The inverse of `rfftn`."""
    return _along_axes(_core.irfftn, x, s, axes, norm)


def fft2(
    x: ArrayLike, /, s: Integers | None = None, axes: Integers = (-2, -1), norm: _Norm = None
) -> Tensor:
    """`fftn`, by default along the last two axes."""
    return fftn(x, s, axes, norm)


def ifft2(
    x: ArrayLike, /, s: Integers | None = None, axes: Integers = (-2, -1), norm: _Norm = None
) -> Tensor:
    """`ifftn`, by default along the last two axes."""
    return ifftn(x, s, axes, norm)


def rfft2(
    x: ArrayLike, /, s: Integers | None = None, axes: Integers = (-2, -1), norm: _Norm = None
) -> Tensor:
    """`rfftn`, by default along the last two axes."""
    return rfftn(x, s, axes, norm)


def irfft2(
    x: ArrayLike, /, s: Integers | None = None, axes: Integers = (-2, -1), norm: _Norm = None
) -> Tensor:
    """`irfftn`, by default along the last two axes."""
    return irfftn(x, s, axes, norm)


def fftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Device | str | None = None
) -> Tensor:
    """The frequencies that `fft` gives for `n` samples that are `d` apart."""
    like = zeros((), DEFAULT[float] if dtype is None else dtype, device=device)
    return apply(Operation(_core.fftfreq, (integer(n), float(d))), like)


def rfftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Device | str | None = None
) -> Tensor:
    """The frequencies that `rfft` gives for `n` samples that are `d` apart."""
    like = zeros((), DEFAULT[float] if dtype is None else dtype, device=device)
    return apply(Operation(_core.rfftfreq, (integer(n), float(d))), like)


def fftshift(x: ArrayLike, /, axes: Integers | None = None) -> Tensor:
    """Moves frequency 0 to the middle of each of the axes, by default of all."""
    return apply(Operation(_core.fftshift, (optional_integers(axes),)), x)


def ifftshift(x: ArrayLike, /, axes: Integers | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return apply(Operation(_core.ifftshift, (optional_integers(axes),)), x)


def stft(
    x: ArrayLike,
    /,
    window: ArrayLike,
    hop: int | None = None,
    *,
    n: int | None = None,
    padding: Literal["reflect", "zeros"] | None = "reflect",
    norm: _Norm = None,
) -> Tensor:
    """The transform of each whole frame of the last axis: [..., frequencies, frames].

    `window` is a vector, or the length of a periodic Hann window. Frames are `hop` apart, by
    default a quarter of the window, and are padded with zeros to `n`. Unless `padding` is None,
    half a window is added to each end of `x`, so that frame t is centred on sample `t * hop`.
    Frames are transformed by `rfft` if they are real, and otherwise by `fft`.
    """
    options = (optional_integer(hop), optional_integer(n), str(padding), _name_of(norm))
    if isinstance(window, numbers.Integral):
        return apply(Operation(_core.stft_hann, (integer(window), *options)), x)
    return apply(Operation(_core.stft, options), x, window)
