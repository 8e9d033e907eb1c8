"""Questions about dtypes."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from adjoin import _core
from adjoin._devices import Device, devices
from adjoin._dtypes import DEFAULT, EXACT, DType, DTypeLike, Kind, as_dtype, kind_of, meet
from adjoin._errors import ArgumentError, DTypeError
from adjoin._tensor import Tensor

# The bits of each float's fraction, and its greatest exponent.
_FORMATS = {"f16": (10, 15), "bf16": (7, 127), "f32": (23, 127), "f64": (52, 1023)}
# How the short names of each kind's dtypes start.
_KINDS = {
    "bool": ("bool",),
    "signed integer": ("i",),
    "unsigned integer": ("u",),
    "integral": ("i", "u"),
    "real floating": ("f", "bf"),
    "complex floating": ("c",),
    "numeric": ("i", "u", "f", "bf", "c"),
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(item: Any) -> DType:
    is_array = hasattr(item, "shape") and not isinstance(item, type)
    return as_dtype(item.dtype if is_array else item)


def finfo(type: DTypeLike | Tensor, /) -> FloatInfo:
    """The limits of a float dtype, of the parts of a complex one, or of an array's."""
    dtype = _dtype_of(type)
    if kind_of(dtype) is Kind.COMPLEX:
        dtype = DType(f"f{4 * dtype.size_bytes}")
    if kind_of(dtype) is not Kind.FLOAT:
        raise DTypeError(f"finfo: expected a float dtype, got {dtype}")
    fraction, exponent = _FORMATS[dtype.value]
    eps = 2.0**-fraction
    greatest = (2 - eps) * 2.0**exponent
    return FloatInfo(8 * dtype.size_bytes, eps, greatest, -greatest, 2.0 ** (1 - exponent), dtype)


def iinfo(type: DTypeLike | Tensor, /) -> IntegerInfo:
    """The limits of an integer dtype, or of an array's."""
    dtype = _dtype_of(type)
    if kind_of(dtype) is not Kind.INTEGER:
        raise DTypeError(f"iinfo: expected an integer dtype, got {dtype}")
    bits = 8 * dtype.size_bytes
    least = -(1 << (bits - 1)) if isdtype(dtype, "signed integer") else 0
    return IntegerInfo(bits, least + (1 << bits) - 1, least, dtype)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that arrays, dtypes and Python numbers meet in."""
    if not arrays_and_dtypes:
        raise ArgumentError("result_type: expected at least one array, dtype or number")
    weak, strong = [DType.bool_], [DType.bool_]
    for item in arrays_and_dtypes:
        if type(item) in EXACT:
            weak.append(EXACT[type(item)])
        else:
            (weak if isinstance(item, Tensor) and item._weak else strong).append(_dtype_of(item))
    # Floats come first: uint64 and int8 alone meet in float64, but beside a float32 in that.
    names = [dtype.value for dtype in sorted(strong, key=kind_of, reverse=True)]
    return meet(DType(functools.reduce(_core.promote, names)), max(weak, key=kind_of))


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Whether promoting `from_` with `to` gives `to`."""
    return result_type(_dtype_of(from_), as_dtype(to)) is as_dtype(to)


def isdtype(dtype: DTypeLike, kind: DTypeLike | tuple[DTypeLike, ...]) -> bool:
    """Whether `dtype` is a given dtype, of a kind such as "integral", or one of several."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise ArgumentError(f"isdtype: expected a kind ({', '.join(_KINDS)}), got {kind!r}")
    return as_dtype(dtype).value.startswith(_KINDS[kind])


class NamespaceInfo:
    """What the array API standard lets a library ask of this one. Devices share their dtypes."""

    def capabilities(self) -> dict[str, bool | None]:
        """Shapes may depend on elements outside `jit`."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": None}

    def default_device(self) -> Device:
        return Device.cpu()

    def devices(self) -> list[Device]:
        return [Device(present) for present in devices()]

    def default_dtypes(self, *, device: Device | None = None) -> dict[str, DType]:
        return {
            "real floating": DEFAULT[float],
            "complex floating": DEFAULT[complex],
            "integral": DEFAULT[int],
            "indexing": DType.int64,
        }

    def dtypes(
        self, *, device: Device | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        plain = [dtype for dtype in DType if not dtype.is_quantized]
        return {str(dtype): dtype for dtype in plain if kind is None or isdtype(dtype, kind)}
