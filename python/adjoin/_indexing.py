"""NumPy's indexing, for reading and for updating."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from adjoin import _core
from adjoin._apply import Operation, apply, as_tensor, with_elements
from adjoin._arguments import Integers, integer, integers
from adjoin._array import Array
from adjoin._dtypes import DType, Kind, kind_of
from adjoin._errors import ArgumentError, DTypeError, IndexError
from adjoin._sorting import every_nonzero
from adjoin._tensor import ArrayLike, Tensor
from adjoin._trace import active_trace

#: What an index out of range does: raise IndexError, use the nearest end, or read 0 and write
#: nothing.
Mode: TypeAlias = Literal["error", "clamp", "fill"]
_Bounds: TypeAlias = tuple[int | None, int | None, int]

_WHOLE = (None, None, 1)


class _Plan(NamedTuple):
    """All of a key but its arrays. It picks a block, whose indexed axes the arrays then replace."""

    #: The tensor's shape, with an axis for each None or scalar bool.
    shape: tuple[int, ...]
    bounds: tuple[_Bounds, ...]
    #: The axes that integers pick, which the block lacks.
    dropped: tuple[int, ...]
    #: The block's axes that arrays index, and where they go, side by side.
    indexed: tuple[int, ...]
    first: int
    mode: str

    @property
    def together(self) -> range:
        return range(self.first, self.first + len(self.indexed))

    def window(self, x: _core.Value) -> _core.Value:
        return _core.slice(_core.reshape(x, self.shape), self.bounds)

    def block(self, x: _core.Value) -> _core.Value:
        kept = _core.squeeze(self.window(x), self.dropped)
        return _core.moveaxis(kept, self.indexed, self.together)

    def with_block(self, x: _core.Value, block: _core.Value) -> _core.Value:
        kept = _core.moveaxis(block, self.together, self.indexed)
        window = _core.reshape(kept, self.window(x).shape)
        updated = _core.update_slice(_core.reshape(x, self.shape), window, self.bounds)
        return _core.reshape(updated, x.shape)


class At:
    """What `x.at` is."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> Selection:
        return Selection(self._x, key)


class Selection:
    """The elements `x[key]`. Updates broadcast to their shape, and take the dtype of `x`."""

    def __init__(self, x: Tensor, key: Any) -> None:
        self._x = x
        self._key = key

    def get(self, *, mode: Mode = "error") -> Tensor:
        """`x[key]`. An index out of range raises IndexError, is clamped, or gives 0."""
        return index(self._x, self._key, mode)

    def set(self, values: ArrayLike, /, *, mode: Mode = "error") -> Tensor:
        """A copy of `x` with these elements replaced. Of repeated indices, the last one wins."""
        return self._update(_core.scatter, values, mode)

    def add(self, values: ArrayLike, /, *, mode: Mode = "error") -> Tensor:
        """A copy of `x` with `values` added to these elements, in order if an index repeats."""
        return self._update(_core.scatter_add, values, mode)

    def _update(self, scatter: Callable[..., _core.Value], values: ArrayLike, mode: str) -> Tensor:
        plan, arrays = _plan(self._key, self._x.shape, mode)
        if type(values) is int:
            values = _core.filled((), values, self._x.dtype.value)
        operation = Operation(_write, (plan, scatter), apart=len(arrays) + 1)
        return apply(operation, *arrays, values, self._x)


def index(x: Tensor, key: Any, mode: str = "error") -> Tensor:
    """`x[key]`."""
    plan, arrays = _plan(key, x.shape, mode)
    if x.dtype.is_quantized:
        raise DTypeError(f"cannot index {x.dtype}{list(x.shape)}; index the result of dequantize")
    if isinstance(x, Array) and x.device == "cpu" and not arrays and active_trace([x]) is None:
        return _copy_on_host(x, plan)
    return apply(Operation(_read, (plan,), apart=len(arrays)), *arrays, x)


def _read(*arguments: Any) -> _core.Value:
    *arrays, x, plan = arguments
    block: _core.Value = plan.block(x)
    return _core.gather(arrays, block, plan.first, plan.mode) if arrays else block


def _write(*arguments: Any) -> _core.Value:
    *arrays, values, x, plan, scatter = arguments
    block = plan.block(x)
    if arrays:
        block = scatter(arrays, block, values, plan.first, plan.mode)
    else:
        values = _core.update_slice(block, values, ())
        block = values if scatter is _core.scatter else _core.add(block, values)
    updated: _core.Value = plan.with_block(x, block)
    return updated


def _copy_on_host(x: Array, plan: _Plan) -> Array:
    """Needs no kernel, so that a loop over rows or batches does not compile one for each."""
    key: Any = (*(slice(*bounds) for bounds in plan.bounds), ...)
    window = x._bits().reshape(plan.shape)[key]
    copy = _core.host_copy(_core.view(window.squeeze(plan.dropped)))
    return _core.with_weak(_core.bitcast(copy, x.dtype.value), x._weak)


def _plan(key: Any, shape: tuple[int, ...], mode: str) -> tuple[_Plan, list[ArrayLike]]:
    if mode not in ("error", "clamp", "fill"):
        raise ArgumentError(f"index: expected the mode error, clamp or fill, got {mode!r}")
    given = [_checked(item) for item in (key if isinstance(key, tuple) else (key,))]
    extents, items = _one_per_axis(given, shape)
    bounds: list[_Bounds] = []
    dropped: list[int] = []
    indexed: list[int] = []
    arrays: list[ArrayLike] = []
    for axis, (item, extent) in enumerate(zip(items, extents, strict=True)):
        if isinstance(item, slice):
            bounds.append(_bounds(item, extent))
        elif isinstance(item, int) and -extent <= item < extent:
            bounds.append((item % extent, item % extent + 1, 1))
            dropped.append(axis)
        elif isinstance(item, int) and mode == "error":
            raise IndexError(f"index: {item} is out of range for an axis of extent {extent}")
        else:
            bounds.append(_WHOLE)
            indexed.append(axis - len(dropped))
            arrays.append(item)
    first = indexed[0] if indexed and not _are_separated(given) else 0
    return _Plan(extents, tuple(bounds), tuple(dropped), tuple(indexed), first, mode), arrays


def _checked(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice) or type(item) is int:
        return item
    tensor = as_tensor(item)
    if kind_of(tensor.dtype) >= Kind.FLOAT:
        raise DTypeError(f"index: expected integers or bools, got {tensor.dtype}")
    is_number = isinstance(tensor, Array) and tensor.ndim == 0 and not _is_mask(tensor)
    return operator.index(tensor) if is_number else tensor


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype is DType.bool_


def _one_per_axis(given: list[Any], shape: tuple[int, ...]) -> tuple[tuple[int, ...], list[Any]]:
    """The shape with the axes that the key adds, and a slice, an integer or an array for each."""
    ellipses = [position for position, item in enumerate(given) if item is Ellipsis]
    indices = [item for item in given if item is not None and item is not Ellipsis]
    count = sum(item.ndim if _is_mask(item) else 1 for item in indices)
    if len(ellipses) > 1:
        raise IndexError(f"index: expected at most one ellipsis, got {len(ellipses)}")
    if count > len(shape):
        raise IndexError(f"index: got {count} indices for the shape {shape}")
    gap = ellipses[0] if ellipses else len(given)
    extents = list(shape)
    items: list[Any] = []
    for item in given[:gap] + [slice(None)] * (len(shape) - count) + given[gap + 1 :]:
        if item is None or (_is_mask(item) and item.ndim == 0):
            extents.insert(len(items), 1)
        if _is_mask(item):
            covered = tuple(extents[len(items) :][: item.ndim])
            if item.shape != covered:
                raise IndexError(f"index: expected a mask of the shape {covered}, got {item.shape}")
            items += with_elements(_mask_indices, item, "Choose with adjoin.where.")
        else:
            items.append(slice(None) if item is None else item)
    return tuple(extents), items


def _mask_indices(mask: Array) -> tuple[Tensor, ...]:
    return every_nonzero(mask if mask.ndim else _core.view(mask[None]))


def _bounds(item: slice, extent: int) -> _Bounds:
    if item.step is not None and operator.index(item.step) == 0:
        raise ArgumentError("index: a slice's step must not be 0")
    taken = range(extent)[item]
    if len(taken) <= 1:
        return (taken[0], taken[0] + 1, 1) if taken else (0, 0, 1)
    return taken.start, taken.stop if taken.stop >= 0 else None, taken.step


def _are_separated(given: Sequence[Any]) -> bool:
    """Whether something stands between the integers and arrays, which NumPy treats as one."""
    positions = [position for position, item in enumerate(given) if isinstance(item, int | Tensor)]
    return positions[-1] - positions[0] >= len(positions)


def take_along_axis(
    x: ArrayLike, indices: ArrayLike, /, axis: int = -1, *, mode: Mode = "error"
) -> Tensor:
    """Picks along an axis by `indices`, which has the rank of `x`. The other axes broadcast."""
    return apply(Operation(_core.take_along_axis, (integer(axis), str(mode)), apart=1), indices, x)


def dynamic_slice(
    x: ArrayLike, start_indices: Sequence[ArrayLike], slice_sizes: Integers, /
) -> Tensor:
    """A block whose starts, one for each axis, may be traced. They are clamped so that it fits."""
    starts = list(start_indices)
    return apply(Operation(_block, (integers(slice_sizes),), apart=len(starts)), *starts, x)


def _block(*arguments: Any) -> _core.Value:
    *starts, x, shape = arguments
    return _core.dynamic_slice(x, starts, shape)


def dynamic_update_slice(
    x: ArrayLike, update: ArrayLike, start_indices: Sequence[ArrayLike], /
) -> Tensor:
    """A copy of `x` with `update` in the places that `dynamic_slice` reads."""
    starts = list(start_indices)
    return apply(Operation(_with_block, apart=len(starts) + 1), *starts, update, x)


def _with_block(*arguments: _core.Value) -> _core.Value:
    *starts, update, x = arguments
    return _core.dynamic_update_slice(x, update, starts)
