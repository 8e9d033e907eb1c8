"""Arrays, which have elements, and graph values, which stand for them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

# Operators call the package's functions, which are defined on top of this module.
import adjoin as aj
from adjoin import _core
from adjoin._arguments import Integers
from adjoin._devices import Device
from adjoin._dtypes import DType, DTypeLike, Kind, kind_of
from adjoin._errors import ArgumentError, DTypeError, ShapeError, TracerError, UnsupportedError
from adjoin._foreign import read_foreign
from adjoin._records import Record

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from adjoin._indexing import At

#: A Tensor, a Python scalar, a NumPy array, a DLPack tensor, or nested lists of numbers.
ArrayLike: TypeAlias = Any

_DLPACK_HOST = (1, 0)


class Tensor:
    """The operators and methods that `Array` and `Value` share."""

    __slots__ = ()
    # Makes NumPy leave `ndarray + tensor` to us.
    __array_priority__ = 100

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents, outermost first."""
        raise NotImplementedError

    @property
    def dtype(self) -> DType:
        """The element type."""
        raise NotImplementedError

    @property
    def _weak(self) -> bool:
        """Whether it derives from Python scalars alone, and so takes the dtype that it meets."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:  # noqa: N802
        """The tensor with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:  # noqa: N802
        """The tensor with its last two axes swapped."""
        return aj.matrix_transpose(self)

    @property
    def real(self) -> Tensor:
        """See `adjoin.real`."""
        return aj.real(self)

    @property
    def imag(self) -> Tensor:
        """See `adjoin.imag`."""
        return aj.imag(self)

    def conj(self) -> Tensor:
        """See `adjoin.conj`."""
        return aj.conj(self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """See `adjoin.astype`."""
        return aj.astype(self, dtype)

    def reshape(self, *shape: Any) -> Tensor:
        """See `adjoin.reshape`. The extents may be separate arguments."""
        return aj.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        """See `adjoin.permute_dims`. Without arguments, reverses the axes."""
        order = axes[0] if len(axes) == 1 else axes or None
        return aj.permute_dims(self, range(self.ndim)[::-1] if order is None else order)

    # `numpy.sum(tensor)` and its kin call these with `out=None`.

    def sum(
        self,
        axis: Integers | None = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> Tensor:
        """See `adjoin.sum`."""
        _refuse_out(out)
        return aj.sum(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(
        self,
        axis: Integers | None = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> Tensor:
        """See `adjoin.mean`."""
        _refuse_out(out)
        return aj.mean(self if dtype is None else self.astype(dtype), axis, keepdims=keepdims)

    def max(self, axis: Integers | None = None, out: None = None, keepdims: bool = False) -> Tensor:
        """See `adjoin.max`."""
        _refuse_out(out)
        return aj.max(self, axis, keepdims=keepdims)

    def min(self, axis: Integers | None = None, out: None = None, keepdims: bool = False) -> Tensor:
        """See `adjoin.min`."""
        _refuse_out(out)
        return aj.min(self, axis, keepdims=keepdims)

    def any(self, axis: Integers | None = None, out: None = None, keepdims: bool = False) -> Tensor:
        """See `adjoin.any`."""
        _refuse_out(out)
        return aj.any(self, axis, keepdims=keepdims)

    def all(self, axis: Integers | None = None, out: None = None, keepdims: bool = False) -> Tensor:
        """See `adjoin.all`."""
        _refuse_out(out)
        return aj.all(self, axis, keepdims=keepdims)

    def argmax(self, axis: int | None = None, out: None = None, keepdims: bool = False) -> Tensor:
        """See `adjoin.argmax`."""
        _refuse_out(out)
        return aj.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, out: None = None, keepdims: bool = False) -> Tensor:
        """See `adjoin.argmin`."""
        _refuse_out(out)
        return aj.argmin(self, axis, keepdims=keepdims)

    def prod(
        self,
        axis: Integers | None = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> Tensor:
        """See `adjoin.prod`."""
        _refuse_out(out)
        return aj.prod(self, axis, dtype=dtype, keepdims=keepdims)

    def var(
        self,
        axis: Integers | None = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """See `adjoin.var`, whose `correction` is `ddof`."""
        _refuse_out(out)
        x = self if dtype is None else self.astype(dtype)
        return aj.var(x, axis, correction=ddof, keepdims=keepdims)

    def std(
        self,
        axis: Integers | None = None,
        dtype: DTypeLike | None = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Tensor:
        """See `adjoin.std`, whose `correction` is `ddof`."""
        _refuse_out(out)
        x = self if dtype is None else self.astype(dtype)
        return aj.std(x, axis, correction=ddof, keepdims=keepdims)

    @property
    def at(self) -> At:
        """`x.at[key].set(values)` and `.add(values)` give an updated copy."""
        from adjoin._indexing import At

        return At(self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", aj.__array_api_version__):
            raise ArgumentError(
                f"expected an API version up to {aj.__array_api_version__}, got {api_version!r}"
            )
        return aj

    def __setitem__(self, key: Any, values: ArrayLike) -> NoReturn:
        raise UnsupportedError("arrays are immutable; use `x = x.at[key].set(values)`")

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        from adjoin._indexing import index

        return index(self, key)

    def __pos__(self) -> Tensor:
        return self

    def __neg__(self) -> Tensor:
        return aj.negative(self)

    def __abs__(self) -> Tensor:
        return aj.abs(self)

    def __invert__(self) -> Tensor:
        return aj.bitwise_invert(self)

    def __add__(self, other: ArrayLike) -> Tensor:
        return aj.add(self, other)

    def __radd__(self, other: ArrayLike) -> Tensor:
        return aj.add(other, self)

    def __sub__(self, other: ArrayLike) -> Tensor:
        return aj.subtract(self, other)

    def __rsub__(self, other: ArrayLike) -> Tensor:
        return aj.subtract(other, self)

    def __mul__(self, other: ArrayLike) -> Tensor:
        return aj.multiply(self, other)

    def __rmul__(self, other: ArrayLike) -> Tensor:
        return aj.multiply(other, self)

    def __truediv__(self, other: ArrayLike) -> Tensor:
        return aj.divide(self, other)

    def __rtruediv__(self, other: ArrayLike) -> Tensor:
        return aj.divide(other, self)

    def __floordiv__(self, other: ArrayLike) -> Tensor:
        return aj.floor_divide(self, other)

    def __rfloordiv__(self, other: ArrayLike) -> Tensor:
        return aj.floor_divide(other, self)

    def __mod__(self, other: ArrayLike) -> Tensor:
        return aj.remainder(self, other)

    def __rmod__(self, other: ArrayLike) -> Tensor:
        return aj.remainder(other, self)

    def __pow__(self, other: ArrayLike) -> Tensor:
        return aj.pow(self, other)

    def __rpow__(self, other: ArrayLike) -> Tensor:
        return aj.pow(other, self)

    def __matmul__(self, other: ArrayLike) -> Tensor:
        return NotImplemented if isinstance(other, Record) else aj.matmul(self, other)

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return aj.matmul(other, self)

    def __lt__(self, other: ArrayLike) -> Tensor:
        return aj.less(self, other)

    def __le__(self, other: ArrayLike) -> Tensor:
        return aj.less_equal(self, other)

    def __gt__(self, other: ArrayLike) -> Tensor:
        return aj.greater(self, other)

    def __ge__(self, other: ArrayLike) -> Tensor:
        return aj.greater_equal(self, other)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return aj.equal(self, other) if _is_numeric(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return aj.not_equal(self, other) if _is_numeric(other) else NotImplemented

    def __and__(self, other: ArrayLike) -> Tensor:
        return aj.bitwise_and(self, other)

    def __rand__(self, other: ArrayLike) -> Tensor:
        return aj.bitwise_and(other, self)

    def __or__(self, other: ArrayLike) -> Tensor:
        return aj.bitwise_or(self, other)

    def __ror__(self, other: ArrayLike) -> Tensor:
        return aj.bitwise_or(other, self)

    def __xor__(self, other: ArrayLike) -> Tensor:
        return aj.bitwise_xor(self, other)

    def __rxor__(self, other: ArrayLike) -> Tensor:
        return aj.bitwise_xor(other, self)

    def __lshift__(self, other: ArrayLike) -> Tensor:
        return aj.bitwise_left_shift(self, other)

    def __rlshift__(self, other: ArrayLike) -> Tensor:
        return aj.bitwise_left_shift(other, self)

    def __rshift__(self, other: ArrayLike) -> Tensor:
        return aj.bitwise_right_shift(self, other)

    def __rrshift__(self, other: ArrayLike) -> Tensor:
        return aj.bitwise_right_shift(other, self)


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


class Value(Tensor):
    """A tensor that a graph computes. It has a shape and a dtype, but no elements yet."""

    __slots__ = ("_check_range", "_is_weak", "_node")

    def __init__(
        self,
        node: _core.Value,
        weak: bool = False,
        check_range: Callable[[str], None] | None = None,
    ) -> None:
        """`check_range` takes a dtype, and is for values that are given rather than computed."""
        self._node = node
        self._is_weak = weak
        self._check_range = check_range if weak else None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._node.shape)

    @property
    def dtype(self) -> DType:
        return DType(self._node.dtype)

    @property
    def _weak(self) -> bool:
        return self._is_weak

    @property
    def name(self) -> str:
        """The name of an input or a parameter; empty for any other value."""
        return self._node.name

    def _require_fit(self, dtype: DType) -> None:
        """Refuses Python integers that would wrap in `dtype`: now, or in the call that has them."""
        is_narrowing = dtype is not self.dtype and kind_of(dtype) is Kind.INTEGER
        if self._check_range and is_narrowing and kind_of(self.dtype) is Kind.INTEGER:
            self._check_range(dtype.value)

    def _converted(self, operation: str, dtype: DType) -> _core.Value:
        """For a conversion that nobody asked for, which must not drop an imaginary part."""
        if kind_of(self.dtype) is Kind.COMPLEX and kind_of(dtype) is not Kind.COMPLEX:
            raise DTypeError(f"{operation}: expected real numbers, got {self}")
        return _core.astype(self._node, dtype.value)

    def _refuse(self, use: str, advice: str) -> NoReturn:
        raise TracerError(
            f"{self!r} is traced, so its elements are not known yet, but Python needs them {use}. "
            f"{advice}"
        )

    def __bool__(self) -> bool:
        self._refuse(
            "to decide an `if`, `while`, `and` or `or`",
            "Choose with adjoin.where or adjoin.cond, or name its argument in static_argnums.",
        )

    def __index__(self) -> int:
        self._refuse("as an integer", "Name the argument it comes from in static_argnums.")

    def __float__(self) -> float:
        self._refuse("as a number", "Use adjoin's functions on it, or return it.")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        self._refuse("as a NumPy array", "Use adjoin's functions in place of NumPy's.")

    def __repr__(self) -> str:
        name = f"{self.name!r}, " if self.name else ""
        return f"Value({name}{self.dtype}{list(self.shape)})"


def _refuse_out(out: object) -> None:
    if out is not None:
        raise UnsupportedError("arrays are immutable, so `out` must be None")


def _is_numeric(operand: object) -> bool:
    protocols = ("__array__", "__dlpack__", "__float__", "__complex__")
    return isinstance(operand, list | tuple) or any(hasattr(operand, name) for name in protocols)


def _unpickle(bits: NDArray[Any], dtype: str, device: str, weak: bool) -> Array:
    retype = _core.with_rows_as if DType(dtype).is_quantized else _core.bitcast
    array = retype(_core.host_copy(_core.view(bits)), dtype)
    return _core.with_weak(array, weak).to_device(device)


_core.configure(Array, read_foreign)
_core.set_value_type(Value)
