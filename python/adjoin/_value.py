"""Graph values: tensors that stand for elements that are not computed yet."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from adjoin import _core
from adjoin._dtypes import DType, Kind, kind_of
from adjoin._errors import DTypeError, TracerError
from adjoin._tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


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


_core.set_value_type(Value)
