"""Weights that are stored in quantised blocks, and stay so while a program uses them."""

from adjoin import _core
from adjoin._apply import Operation, apply
from adjoin._array import Array
from adjoin._creation import asarray
from adjoin._dtypes import DType, DTypeLike, as_dtype
from adjoin._errors import DTypeError, ShapeError
from adjoin._tensor import ArrayLike, Tensor


def dequantize(blocks: ArrayLike, /) -> Tensor:
    """The float32 numbers that a tensor of a quantised dtype stands for.

    No other operation takes such a tensor. Under `jit`, `x @ dequantize(w).T` and
    `dequantize(w)[ids]` read the blocks themselves.
    """
    return apply(Operation(_core.dequantize), blocks)


def round_to_int8(x: ArrayLike, /, step: float | None = None) -> Tensor:
    """`x`, as float32, with each element rounded to a whole number of steps from -127 to 127.

    Without `step`, each 32 neighbours along the last axis share one: their largest magnitude over
    127. Under `jit` on the CPU, `round_to_int8(x) @ dequantize(w).T` multiplies integers.
    Derivatives pass through as if nothing were rounded.
    """
    return apply(Operation(_core.round_to_int8, (None if step is None else float(step),)), x)


def from_blocks(data: ArrayLike, dtype: DTypeLike, /) -> Array:
    """An array of a quantised dtype, from uint8 whose last axis holds each row's blocks."""
    dtype = as_dtype(dtype)
    array = _core.view(asarray(data))
    if not dtype.is_quantized or array.dtype is not DType.uint8:
        raise DTypeError(
            f"from_blocks: expected uint8 and a quantised dtype, got {array.dtype} and {dtype}"
        )
    if array.ndim == 0 or array.shape[-1] % dtype.size_bytes != 0:
        raise ShapeError(
            f"from_blocks: the last extent must be a multiple of the {dtype.size_bytes} bytes of "
            f"a {dtype} block, got the shape {array.shape}"
        )
    return _core.with_rows_as(array, dtype.value)


def to_blocks(array: Array, /) -> Array:
    """The memory of a quantised array, as uint8 whose last axis holds each row's blocks."""
    array = _core.view(array)
    if not array.dtype.is_quantized:
        raise DTypeError(f"to_blocks: expected a quantised dtype, got {array.dtype}")
    return _core.with_rows_as(array, DType.uint8.value)
