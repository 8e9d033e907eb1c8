"""Arrays: tensors that have elements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import adjoin as aj
from adjoin import _core
from adjoin._devices import Device
from adjoin._dtypes import DType, Kind, kind_of
from adjoin._errors import ArgumentError, DTypeError, ShapeError
from adjoin._foreign import read_foreign
from adjoin._tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

_DLPACK_HOST = (1, 0)


class Array(_core.Storage, Tensor):
    """An immutable, dense, row-major tensor in one device's memory. `asarray` makes one.

    `numpy.asarray` reads an array on the host without a copy, and `torch.from_dlpack` one on any
    device.
    """

    __slots__ = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(_core.shape(self))

    @property
    def dtype(self) -> DType:
        return DType(_core.dtype(self))

    @property
    def _weak(self) -> bool:
        return _core.is_weak(self)

    @property
    def device(self) -> Device:
        """Where the elements are."""
        return Device(_core.device(self))

    def to_device(self, device: Device | str, /) -> Array:
        """This array if it is on `device`, and otherwise a copy there."""
        return _core.with_weak(_core.device_put(self, str(Device(device))), self._weak)

    def block_until_ready(self) -> Array:
        """This array. A call returns only when its results are complete."""
        return self

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._readable().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ShapeError(f"expected an array of one element, got the shape {self.shape}")
        return self._readable().item()

    def _readable(self) -> NDArray[Any]:
        """The values, in a dtype that NumPy has."""
        if self.dtype is not DType.bfloat16:
            return self.__array__()
        widened = self._bits().astype("uint32")
        widened <<= 16
        return widened.view("float32")

    def _bits(self) -> NDArray[Any]:
        """The elements on the host, as unsigned integers unless complex. Blocks give bytes."""
        import numpy as np

        bits = self.to_device("cpu")
        if self.dtype.is_quantized:
            bits = _core.with_rows_as(bits, DType.uint8.value)
        elif kind_of(self.dtype) is not Kind.COMPLEX:
            bits = _core.bitcast(bits, f"u{8 * self.dtype.size_bytes}")
        return np.asarray(memoryview(bits))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.ndim != 0 or kind_of(self.dtype) is not Kind.INTEGER:
            raise DTypeError(f"expected an integer of rank 0, got {self.dtype}{list(self.shape)}")
        return int(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        import numpy as np

        if copy is False and self.device != "cpu":
            raise ArgumentError(f"NumPy cannot read an array on {self.device} without a copy")
        elements = self._bits().view(self.dtype.dtype)
        return elements if dtype is None and not copy else np.array(elements, dtype)

    def __jax_array__(self) -> Any:
        # JAX would otherwise take `dtype` for NumPy's.
        import jax.numpy as jnp

        return jnp.asarray(self.__array__())

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        # The elements are complete, so no stream has to wait for them.
        moved = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moved and (copy is False or dl_device != _DLPACK_HOST):
            raise BufferError(f"cannot share an array on {self.device} with device {dl_device}")
        array = self.to_device("cpu") if moved else _core.view(aj.asarray(self, copy=copy))
        versioned = max_version is not None and max_version[0] >= 1
        return _core.to_capsule(array, versioned, moved or bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return _core.dlpack_device(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._bits(), self.dtype.value, str(self.device), self._weak)

    def __format__(self, specification: str) -> str:
        return format(str(self) if self.dtype.is_quantized else self._readable(), specification)

    def __str__(self) -> str:
        return repr(self) if self.dtype.is_quantized else str(self._readable())

    def __repr__(self) -> str:
        import numpy as np

        if _core.is_donated(self):
            return f"Array(donated, shape={self.shape}, dtype={self.dtype})"
        if self.dtype.is_quantized:
            elements = f"shape={self.shape}"
        else:
            elements = np.array2string(self._readable(), separator=", ", prefix="Array(")
        device = "" if self.device == "cpu" else f", device={self.device}"
        return f"Array({elements}, dtype={self.dtype}{device})"


def _unpickle(bits: NDArray[Any], dtype: str, device: str, weak: bool) -> Array:
    retype = _core.with_rows_as if DType(dtype).is_quantized else _core.bitcast
    array = retype(_core.host_copy(_core.view(bits)), dtype)
    return _core.with_weak(array, weak).to_device(device)


_core.configure(Array, read_foreign)
