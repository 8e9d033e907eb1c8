"""Operations that move elements without changing them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from adjoin import _core
from adjoin._apply import Operation, apply, as_tensor, stack_operands
from adjoin._arguments import Integers, integer, integers
from adjoin._errors import ArgumentError, ShapeError
from adjoin._jit import stage_or_run
from adjoin._tensor import ArrayLike, Tensor
from adjoin._trace import Trace
from adjoin._value import Value


def reshape(x: ArrayLike, /, shape: Integers, *, copy: bool | None = None) -> Tensor:
    """The same elements in row-major order. One extent may be -1, and is then inferred.

    Outside a trace the result is a new array, so `copy=False` is refused there.
    """
    if copy is False and not isinstance(x, Value):
        raise ArgumentError("reshape: expected copy to be True or None, since the result is new")
    return apply(Operation(_core.reshape, (integers(shape),)), x)


def broadcast_to(x: ArrayLike, /, shape: Integers) -> Tensor:
    """Repeats `x` along new leading axes, and along axes of extent 1."""
    return apply(Operation(_core.broadcast_to, (integers(shape),)), x)


def permute_dims(x: ArrayLike, /, axes: Integers) -> Tensor:
    """Axis i of the result is axis `axes[i]` of `x`."""
    return apply(Operation(_core.permute_dims, (integers(axes),)), x)


def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """Swaps the last two axes."""
    return apply(Operation(_core.matrix_transpose), x)


def expand_dims(x: ArrayLike, /, axis: int = 0) -> Tensor:
    """Adds an axis of extent 1."""
    return apply(Operation(_core.expand_dims, (integer(axis),)), x)


def squeeze(x: ArrayLike, /, axis: Integers | None = None) -> Tensor:
    """Removes axes of extent 1; by default, all of them."""
    if axis is None:
        axis = [at for at, extent in enumerate(as_tensor(x).shape) if extent == 1]
    return apply(Operation(_core.squeeze, (integers(axis),)), x)


def flip(x: ArrayLike, /, axis: Integers | None = None) -> Tensor:
    """Reverses the elements along some axes; by default, along all."""
    axes = integers(range(as_tensor(x).ndim) if axis is None else axis)
    return apply(Operation(_core.flip, (axes,)), x)


def pad(x: ArrayLike, /, pad_width: Any, *, constant_values: ArrayLike = 0) -> Tensor:
    """Surrounds `x` with a scalar.

    `pad_width` is a count, a pair `(before, after)`, or such a pair for each axis.
    """
    import numpy as np

    x = as_tensor(x)
    rank = x.ndim
    if type(constant_values) is int:
        constant_values = _core.filled((), constant_values, x.dtype.value)
    elif isinstance(constant_values, Value):
        constant_values._require_fit(x.dtype)
    try:
        widths = tuple(map(integers, np.broadcast_to(pad_width, (rank, 2))))
    except ValueError:
        raise ShapeError(f"pad: expected widths for {rank} axes, got {pad_width!r}") from None
    return apply(Operation(_pad_with, (widths,), apart=1), constant_values, x)


def _pad_with(value: _core.Value, x: _core.Value, widths: Any) -> _core.Value:
    return _core.pad(x, Value(value)._converted("pad", Value(x).dtype), widths)


def concat(arrays: Sequence[ArrayLike], /, axis: int | None = 0) -> Tensor:
    """Joins arrays along an axis that they have. With `axis=None`, they are flattened first."""
    parts = _at_least_one("concat", arrays)
    if axis is None:
        parts, axis = [reshape(part, -1) for part in parts], 0
    return apply(Operation(_concat_operands, (integer(axis),)), *parts)


def _concat_operands(*arguments: Any) -> _core.Value:
    return _core.concat(arguments[:-1], arguments[-1])


def stack(arrays: Sequence[ArrayLike], /, axis: int = 0) -> Tensor:
    """Joins arrays of one shape along a new axis."""
    return apply(Operation(stack_operands, (integer(axis),)), *_at_least_one("stack", arrays))


def _at_least_one(operation: str, arrays: Sequence[ArrayLike]) -> list[ArrayLike]:
    if parts := list(arrays):
        return parts
    raise ArgumentError(f"{operation}: expected at least one array")


def take(
    x: ArrayLike,
    indices: ArrayLike,
    /,
    axis: int | None = None,
    *,
    mode: Literal["error", "clamp", "fill"] = "error",
) -> Tensor:
    """Replaces `axis` of `x` by the axes of `indices`. Without an axis, `x` is flattened first.

    Negative indices count from the end. One that is out of range raises IndexError, is clamped to
    the nearest end, or gives 0, as `mode` says.
    """
    if axis is None:
        x, axis = reshape(x, -1), 0
    return apply(Operation(_core.take, (integer(axis), str(mode)), apart=1), indices, x)


def stop_gradient(x: Any, /) -> Any:
    """The tree `x`, with a derivative of 0."""
    leaves, structure = _core.flatten(x)
    return structure.build([apply(Operation(_core.stop_gradient), leaf) for leaf in leaves])


def barrier(x: Any, /) -> Any:
    """The tree `x`. Work after the barrier is never merged, folded or fused with work before it."""
    leaves, structure = _core.flatten(x)

    def build(trace: Trace) -> Any:
        values = [trace.lift(leaf) for leaf in leaves]
        pairs = zip(_core.barrier([value._node for value in values]), values, strict=True)
        return structure.build([Value(node, value._weak) for node, value in pairs])

    return stage_or_run(build, leaves) if leaves else x
