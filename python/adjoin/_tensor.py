"""The operators and methods of tensors, with elements or without."""

from __future__ import annotations

import math
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

# Operators call the package's functions, which are defined on top of this module.
import adjoin as aj
from adjoin._arguments import Integers
from adjoin._dtypes import DType, DTypeLike
from adjoin._errors import ArgumentError, UnsupportedError
from adjoin._records import Record

if TYPE_CHECKING:
    from adjoin._indexing import At

#: A Tensor, a Python scalar, a NumPy array, a DLPack tensor, or nested lists of numbers.
ArrayLike: TypeAlias = Any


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


def _refuse_out(out: object) -> None:
    if out is not None:
        raise UnsupportedError("arrays are immutable, so `out` must be None")


def _is_numeric(operand: object) -> bool:
    protocols = ("__array__", "__dlpack__", "__float__", "__complex__")
    return isinstance(operand, list | tuple) or any(hasattr(operand, name) for name in protocols)
