"""NumPy's indexing: integers, slices, None, an ellipsis, and one array of integers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from adjoin import _core
from adjoin._apply import Operation, apply, as_tensor
from adjoin._dtypes import DType, Kind, kind_of
from adjoin._errors import ArgumentError, DTypeError, IndexError, UnsupportedError
from adjoin._manipulation import expand_dims, permute_dims, squeeze, take
from adjoin._tensor import Array, Tensor
from adjoin._trace import active_trace


def index(x: Tensor, key: Any) -> Tensor:
    """`x[key]`."""
    given = [_read(item) for item in (key if isinstance(key, tuple) else (key,))]
    items = _one_per_axis(given, x.shape)
    arrays = [item for item in items if isinstance(item, Tensor)]
    if sum(array.ndim > 0 for array in arrays) > 1:
        raise UnsupportedError("index: at most one index may be an array of rank 1 or more")
    if isinstance(x, Array) and x.device == "cpu" and not arrays and active_trace([x]) is None:
        return _copy_on_host(x, items)

    result = _apply_basic(x, items)
    # Each remaining item now has an axis. Taking from the last leaves the others where they are.
    remaining = [item for item in items if not isinstance(item, int)]
    for axis in reversed(range(len(remaining))):
        if isinstance(remaining[axis], Tensor):
            result = take(result, remaining[axis], axis=axis)
    return _move_array_axes_first(result, remaining) if _are_separated(given) else result


def _read(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
        return item
    tensor = as_tensor(item)
    if tensor.dtype is DType.bool_:
        raise UnsupportedError(
            "index: a boolean mask gives a shape that depends on data; use where"
        )
    if kind_of(tensor.dtype) is not Kind.INTEGER:
        raise DTypeError(f"index: expected integers, got {tensor.dtype}")
    return operator.index(tensor) if isinstance(tensor, Array) and tensor.ndim == 0 else tensor


def _one_per_axis(given: Sequence[Any], shape: tuple[int, ...]) -> list[Any]:
    """Spells out the ellipsis, and checks and resolves integers and slices."""
    ellipses = [position for position, item in enumerate(given) if item is Ellipsis]
    count = sum(item is not None and item is not Ellipsis for item in given)
    if len(ellipses) > 1:
        raise IndexError(f"index: expected at most one ellipsis, got {len(ellipses)}")
    if count > len(shape):
        raise IndexError(f"index: got {count} indices for the shape {shape}")
    gap = ellipses[0] if ellipses else len(given)
    items = [*given[:gap], *[slice(None)] * (len(shape) - count), *given[gap + 1 :]]
    extents = iter(shape)
    return [item if item is None else _resolve(item, next(extents)) for item in items]


def _resolve(item: Any, extent: int) -> Any:
    if isinstance(item, int):
        if not -extent <= item < extent:
            raise IndexError(f"index: {item} is out of range for an axis of extent {extent}")
        return item % extent
    if isinstance(item, slice):
        if item.step is not None and operator.index(item.step) == 0:
            raise ArgumentError("index: a slice's step must not be 0")
        taken = range(extent)[item]
        if len(taken) <= 1:
            return slice(taken[0], taken[0] + 1, 1) if taken else slice(0, 0, 1)
        return slice(taken.start, taken.stop if taken.stop >= 0 else None, taken.step)
    return item


def _copy_on_host(x: Array, items: Sequence[Any]) -> Array:
    """Needs no kernel, so that a loop over rows or batches does not compile one for each."""
    copy = _core.host_copy(_core.view(x._bits()[(*items, ...)]))
    return _core.with_weak(_core.bitcast(copy, x.dtype.value), x._weak)


def _apply_basic(x: Tensor, items: Sequence[Any]) -> Tensor:
    """Applies all but the array indices, whose axes stay whole."""
    along_axes = [item for item in items if item is not None]
    result = apply(Operation(_core.slice, (tuple(map(_bounds, along_axes)),)), x)
    if dropped := [axis for axis, item in enumerate(along_axes) if isinstance(item, int)]:
        result = squeeze(result, dropped)
    for axis, item in enumerate(item for item in items if not isinstance(item, int)):
        if item is None:
            result = expand_dims(result, axis)
    return result


def _bounds(item: Any) -> tuple[int | None, int | None, int]:
    if isinstance(item, int):
        return item, item + 1, 1
    return (item.start, item.stop, item.step) if isinstance(item, slice) else (None, None, 1)


def _are_separated(given: Sequence[Any]) -> bool:
    """Whether something stands between the integers and the array, which NumPy treats as one."""
    positions = [position for position, item in enumerate(given) if isinstance(item, int | Tensor)]
    return bool(positions) and positions[-1] - positions[0] >= len(positions)


def _move_array_axes_first(result: Tensor, remaining: Sequence[Any]) -> Tensor:
    from_array: list[bool] = []
    for item in remaining:
        from_array += [True] * item.ndim if isinstance(item, Tensor) else [False]
    return permute_dims(result, sorted(range(result.ndim), key=lambda axis: not from_array[axis]))
