"""Rounding arrays to quantised blocks, and simulating that rounding in training."""

from adjoin import _core
from adjoin._apply import Operation, apply, as_array
from adjoin._arguments import integer, optional_integer
from adjoin._array import Array
from adjoin._dtypes import DType, DTypeLike, as_dtype
from adjoin._tensor import ArrayLike, Tensor

_ALIASES = {"int8": DType.q8_0, DType.int8: DType.q8_0, "int4": DType.q4_0}


def as_block_dtype(dtype: DTypeLike) -> DType:
    return _ALIASES.get(dtype) or as_dtype(dtype)


def quantize(x: ArrayLike, dtype: DTypeLike, /) -> Array:
    """Floats as blocks of a quantised dtype, on the host. "int8" is q8_0, and "int4" is q4_0.

    The last extent must be a multiple of the dtype's `block_size`. Raises FloatingPointError for
    NaN, or a number too large for the dtype.
    """
    tensor = as_array(x, "to quantise it", "Quantise it before the trace, or use fake_quantize.")
    return _core.quantize(tensor, as_block_dtype(dtype).value)


def fake_quantize(
    x: ArrayLike,
    /,
    scale: ArrayLike,
    zero_point: ArrayLike = 0,
    quant_min: int = -128,
    quant_max: int = 127,
    *,
    axis: int | None = None,
) -> Tensor:
    """`(clip(round(x / scale) + zero_point, quant_min, quant_max) - zero_point) * scale`.

    Derivatives pass straight through the rounding, to `x` and to `scale`. With `axis`, `scale` and
    `zero_point` may be vectors, with a number for each place on that axis.
    """
    options = (integer(quant_min), integer(quant_max), optional_integer(axis))
    return apply(Operation(_core.fake_quantize, options, apart=2), scale, zero_point, x)
