"""Reading shapes, axes and functions as users give them."""

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

from adjoin._errors import ArgumentError, ShapeError, TracerError

Integers: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def integer(value: Any) -> int:
    """An extent, an axis or a count."""
    try:
        number = operator.index(value)
    except TracerError:
        raise
    except TypeError:
        raise ShapeError(f"expected an integer for an extent or an axis, got {value!r}") from None
    if not -(2**63) <= number < 2**63:
        raise ShapeError(f"expected an extent or an axis of up to 64 bits, got {number}")
    return number


def integers(values: Integers) -> tuple[int, ...]:
    """A shape or some axes. One integer stands for a tuple of one."""
    if isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0:
        return tuple(integer(value) for value in values)
    return (integer(values),)


def optional_integer(value: Any) -> int | None:
    return None if value is None else integer(value)


def optional_integers(values: Integers | None) -> tuple[int, ...] | None:
    return None if values is None else integers(values)


def require_functions(operation: str, *functions: object) -> None:
    for function in functions:
        if not callable(function):
            raise ArgumentError(f"{operation}: expected a function, got {type(function).__name__}")
