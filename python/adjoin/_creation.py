"""Making arrays, and moving them between devices. Within a trace, new arrays are graph values."""

from __future__ import annotations

import math
from typing import Any

from adjoin import _core, _errors
from adjoin._apply import Operation, apply, as_tensor
from adjoin._arguments import Integers, integer, integers
from adjoin._array import Array
from adjoin._devices import Device
from adjoin._dtypes import DEFAULT, EXACT, DType, DTypeLike, as_dtype, default_for
from adjoin._elementwise import astype
from adjoin._errors import ArgumentError, DTypeError
from adjoin._foreign import read_dlpack
from adjoin._manipulation import broadcast_to
from adjoin._tensor import ArrayLike, Tensor
from adjoin._trace import active_trace
from adjoin._value import Value


def asarray(
    obj: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
    copy: bool | None = None,
) -> Tensor:
    """`obj` as an Array; a traced value stays one. Python floats become float32 by default.

    Another library's array is copied, so that the result never changes, unless `copy` is False.
    """
    tensor = as_tensor(obj)
    is_python = tensor._weak and tensor is not obj
    wanted = tensor.dtype if dtype is None else as_dtype(dtype)
    if dtype is None and is_python:
        wanted = default_for(wanted) if tensor.size else DEFAULT[float]
    stays_weak = tensor._weak and tensor is obj and dtype is None
    if isinstance(tensor, Value):
        tensor._require_fit(wanted)
        return tensor if stays_weak else astype(tensor, wanted)

    place = tensor.device if device is None else Device(device)
    is_shared = tensor is obj or (_core.is_borrowed(tensor) and not isinstance(obj, list | tuple))
    is_changed = wanted is not tensor.dtype or place != tensor.device
    if copy is False and (is_changed or not is_shared):
        raise ArgumentError(f"asarray: cannot read this as {wanted} on {place} without a copy")
    if wanted is not tensor.dtype:
        return _place(_convert_numbers(obj, wanted) if is_python else astype(tensor, wanted), place)
    is_foreign = _core.is_borrowed(tensor) and tensor is not obj
    if not is_changed and (copy or (copy is None and is_foreign)):
        return _copy(tensor)
    return _core.with_weak(tensor.to_device(place), stays_weak)


def _convert_numbers(numbers: Any, dtype: DType) -> Tensor:
    """Converts Python numbers without compiling, and refuses an integer that does not fit."""
    import numpy as np

    if type(numbers) in EXACT:
        return _core.filled((), numbers, dtype.value)
    if dtype is DType.bfloat16:
        return astype(numbers, dtype)
    exact = np.array(numbers)
    for extreme in (exact.min(), exact.max()) if exact.size else ():
        _core.filled((), extreme.item(), dtype.value)
    if exact.dtype.kind == "f" and dtype.dtype.kind in "iu":
        return astype(exact, dtype)
    with np.errstate(over="ignore"):
        return _copy(_core.view(exact.astype(dtype.dtype)))


def _copy(array: Array) -> Tensor:
    if array.device == "cpu":
        return _core.host_copy(array)
    return apply(Operation(_core.astype, (array.dtype.value,), strong=True), array)


def _place(tensor: Tensor, device: Device | str | None) -> Tensor:
    return tensor.to_device(device) if device is not None and isinstance(tensor, Array) else tensor


def from_dlpack(
    x: Any, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Tensor:
    """An Array that shares the memory of a dense DLPack tensor; any other is copied."""
    if not hasattr(x, "__dlpack__"):
        raise DTypeError(f"from_dlpack: expected a DLPack tensor, got {type(x).__name__}")
    array = x if isinstance(x, Array) else read_dlpack(x)
    if copy is False and array is not x and not _core.is_borrowed(array):
        raise BufferError("from_dlpack: only a row-major, aligned tensor can be shared uncopied")
    return asarray(array, device=device, copy=copy)


def device_put(x: Any, device: Device | str | None = None) -> Any:
    """The tree `x` with each leaf as an Array on `device`. By default, where it is now."""
    leaves, structure = _core.flatten(x)

    def put(leaf: ArrayLike) -> Tensor:
        tensor = as_tensor(leaf)
        return _place(tensor, device) if tensor._weak else asarray(leaf, device=device)

    return structure.build([put(leaf) for leaf in leaves])


def block_until_ready(x: Any) -> Any:
    """The tree `x`, once its arrays are complete. A call returns only when they are."""
    return x


def full(
    shape: Integers,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
) -> Tensor:
    """`fill_value` everywhere. By default a Python float gives float32, and an integer int64."""
    extents = integers(shape)
    if type(fill_value) not in DEFAULT:
        fill = as_tensor(fill_value)
        if dtype is None:
            dtype = default_for(fill.dtype) if fill._weak else fill.dtype
        return _place(broadcast_to(asarray(fill, dtype), extents), device)
    name = (DEFAULT[type(fill_value)] if dtype is None else as_dtype(dtype)).value
    if (trace := active_trace()) is not None:
        return Value(_core.full(trace.graph, extents, fill_value, name))
    return _place(_core.filled(extents, fill_value, name), device)


def zeros(
    shape: Integers, dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> Tensor:
    """Zeros, float32 by default."""
    return full(shape, 0.0, dtype, device=device)


def ones(
    shape: Integers, dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> Tensor:
    """Ones, float32 by default."""
    return full(shape, 1.0, dtype, device=device)


def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
) -> Tensor:
    """`fill_value` everywhere, with the shape of `x`, and by default its dtype and device."""
    like = as_tensor(x)
    wanted = like.dtype if dtype is None else dtype
    if isinstance(like, Array):
        return full(like.shape, fill_value, wanted, device=device or like.device)
    trace = active_trace([like])
    assert trace is not None
    filled = trace.lift(trace.run(lambda: full(like.shape, fill_value, wanted)))
    return Value(filled._node, like._weak and dtype is None)


def zeros_like(
    x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> Tensor:
    """Zeros with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype, device=device)


def ones_like(
    x: ArrayLike, /, dtype: DTypeLike | None = None, *, device: Device | str | None = None
) -> Tensor:
    """Ones with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 1, dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: Device | str | None = None,
) -> Tensor:
    """start, start + step, ... short of stop. By default int64, or float32 if any is a float."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (_number(bound) for bound in bounds)
    if step == 0 or not all(map(math.isfinite, (start, stop, step))):
        raise ArgumentError(
            f"arange: expected finite bounds and a step that is not 0, got {bounds}"
        )
    kind = int if all(isinstance(bound, int) for bound in (start, stop, step)) else float
    count = -((start - stop) // step) if kind is int else math.ceil((stop - start) / step)
    count = integer(max(count, 0))
    wanted = DEFAULT[kind] if dtype is None else as_dtype(dtype)
    if (trace := active_trace()) is not None:
        values: Tensor = Value(_core.arange(trace.graph, count, EXACT[kind].value))
        return astype(values if (start, step) == (0, 1) else values * step + start, wanted)
    import numpy as np

    try:
        exact = np.arange(count, dtype=EXACT[kind].dtype) * step + start
    except (MemoryError, ValueError):
        raise _errors.MemoryError(f"arange: the host has no room for {count} elements") from None
    return asarray(exact, wanted, device=device)


def _number(bound: Any) -> float:
    tensor = as_tensor(bound)
    number: float = tensor.item() if isinstance(tensor, Array) else float(tensor)
    return number
