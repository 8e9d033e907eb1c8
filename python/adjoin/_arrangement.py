"""Making regular arrays, and rearranging elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from adjoin import _core
from adjoin._apply import Operation, apply, apply_all, as_tensor, with_elements
from adjoin._arguments import Integers, integer, integers
from adjoin._array import Array
from adjoin._creation import asarray, zeros, zeros_like
from adjoin._devices import Device
from adjoin._dtypes import DTypeLike, Kind, as_dtype, default_for, kind_of
from adjoin._elementwise import astype, floor
from adjoin._errors import ArgumentError, ShapeError
from adjoin._manipulation import reshape
from adjoin._tensor import ArrayLike, Tensor


def empty(
    shape: Integers, dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> Tensor:
    """Zeros: arrays are immutable, so there is nothing to gain from leaving one unset."""
    return zeros(shape, dtype, device=device)


def empty_like(
    x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> Tensor:
    """The same as `zeros_like`."""
    return zeros_like(x, dtype, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
) -> Tensor:
    """Ones on the diagonal `k` columns to the right of the main one. float32 by default."""
    options = integers((n_rows, n_rows if n_cols is None else n_cols, k))
    return apply(Operation(_core.eye, options), zeros((), dtype, device=device))


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: int = 50,
    *,
    dtype: DTypeLike | None = None,
    device: Device | str | None = None,
    endpoint: bool = True,
) -> Tensor:
    """Evenly spaced numbers along a new first axis. Python's numbers give float32 by default."""
    if dtype is not None:
        wide = "c128" if kind_of(as_dtype(dtype)) is Kind.COMPLEX else "f64"
        start, stop = astype(start, wide), astype(stop, wide)
    points = apply(
        Operation(_core.linspace, (integer(num), bool(endpoint)), floats=True), start, stop
    )
    if dtype is not None:
        points = astype(
            floor(points) if kind_of(as_dtype(dtype)) is Kind.INTEGER else points, dtype
        )
    return asarray(points, default_for(points.dtype) if points._weak else None, device=device)


def meshgrid(*arrays: ArrayLike, indexing: Literal["xy", "ij"] = "xy") -> list[Tensor]:
    """Each vector, repeated along the axes of the others. "xy" swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"meshgrid: expected the indexing xy or ij, got {indexing!r}")
    return list(apply_all(_meshgrid, (indexing == "xy",), *arrays))


def _meshgrid(*arguments: Any) -> Sequence[_core.Value]:
    return _core.meshgrid(arguments[:-1], arguments[-1])


def tril(x: ArrayLike, /, k: int = 0) -> Tensor:
    """The matrices in the last two axes, with zeros above diagonal `k`."""
    return apply(Operation(_core.tril, (integer(k),)), x)


def triu(x: ArrayLike, /, k: int = 0) -> Tensor:
    """The matrices in the last two axes, with zeros below diagonal `k`."""
    return apply(Operation(_core.triu, (integer(k),)), x)


def broadcast_arrays(*arrays: ArrayLike) -> list[Tensor]:
    """The arrays in their common shape."""
    return list(apply_all(_broadcast_arrays, (), *arrays))


def _broadcast_arrays(*values: _core.Value) -> Sequence[_core.Value]:
    return _core.broadcast_arrays(values)


def moveaxis(x: ArrayLike, source: Integers, destination: Integers, /) -> Tensor:
    """Moves some axes, and keeps the order of the others."""
    return apply(Operation(_core.moveaxis, (integers(source), integers(destination))), x)


def roll(x: ArrayLike, /, shift: Integers, axis: Integers | None = None) -> Tensor:
    """Moves elements on along some axes, wrapping around. Without an axis, as if flattened."""
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), as_tensor(x).shape)
    shifts, axes = integers(shift), integers(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError(f"roll: expected a shift for each of the axes {axes}, got {shifts}")
    pairs = zip(shifts * len(axes), axes * len(shifts), strict=True)
    return apply(Operation(_roll, tuple(pairs)[: max(len(shifts), len(axes))]), x)


def _roll(x: _core.Value, *moves: tuple[int, int]) -> _core.Value:
    for shift, axis in moves:
        x = _core.roll(x, shift, axis)
    return x


def tile(x: ArrayLike, repetitions: Integers, /) -> Tensor:
    """Copies of the whole of `x`, as many along each of the last axes as `repetitions` says."""
    return apply(Operation(_core.tile, (integers(repetitions),)), x)


def repeat(
    x: ArrayLike,
    repeats: ArrayLike,
    /,
    axis: int | None = None,
    *,
    total_repeat_length: int | None = None,
) -> Tensor:
    """Each element `repeats` times over. Without an axis, `x` is flattened first.

    Traced counts need `total_repeat_length`. The result is cut to it, or filled up with the last
    element.
    """
    if axis is None:
        x, axis = reshape(x, -1), 0
    axis = integer(axis)
    if total_repeat_length is None:
        counts = with_elements(_counts, repeats, "Give repeat a total_repeat_length.")
        if len(counts) == 1:
            return apply(Operation(_core.repeat, (counts[0], axis)), x)
        total_repeat_length = sum(counts)
    options = axis, integer(total_repeat_length)
    return apply(Operation(_core.repeat_each, options, apart=1), repeats, x)


def _counts(repeats: Array) -> tuple[int, ...]:
    counts = integers(repeats.tolist())
    if min(counts, default=0) < 0:
        raise ShapeError(f"repeat: a count must not be negative, got {min(counts)}")
    return counts


def unstack(x: ArrayLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The arrays that `stack` would join into `x`."""
    return apply_all(_core.unstack, (integer(axis),), x)
