"""Sorting and searching. NaN is greater than any number, and -0 equals 0."""

from __future__ import annotations

from typing import Literal, NamedTuple

from adjoin import _core
from adjoin._apply import Operation, apply, apply_all, with_elements
from adjoin._arguments import integer
from adjoin._array import Array
from adjoin._errors import ArgumentError
from adjoin._manipulation import take
from adjoin._statistics import count_nonzero
from adjoin._tensor import ArrayLike, Tensor


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def sort(
    x: ArrayLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The elements in order along an axis. Every sort is stable."""
    return apply(Operation(_core.sort, (integer(axis), bool(descending))), x)


def argsort(
    x: ArrayLike, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that sort `x`. Equal elements keep their order, in either direction."""
    return apply(Operation(_core.argsort, (integer(axis), bool(descending)), strong=True), x)


def top_k(x: ArrayLike, k: int, /, axis: int = -1) -> TopK:
    """The `k` greatest elements along an axis, from the greatest down, and their indices."""
    return TopK(*apply_all(_core.top_k, (integer(k), integer(axis)), x))


def searchsorted(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    side: Literal["left", "right"] = "left",
    *,
    sorter: ArrayLike | None = None,
) -> Tensor:
    """For each of x2, the first or the last place in the ascending vector x1 where it would fit."""
    if side not in ("left", "right"):
        raise ArgumentError(f"searchsorted: expected the side left or right, got {side!r}")
    ascending = x1 if sorter is None else take(x1, sorter, 0)
    return apply(Operation(_core.searchsorted, (side == "right",), strong=True), ascending, x2)


def nonzero(x: ArrayLike, /, *, size: int | None = None) -> tuple[Tensor, ...]:
    """For each axis, the indices of the elements that are not 0.

    A traced `x` needs `size`. The indices are cut to it, or filled up with 0.
    """
    if size is None:
        return with_elements(every_nonzero, x, "Give nonzero a size.")
    return apply_all(_core.nonzero, (integer(size),), x)


def every_nonzero(x: Array) -> tuple[Tensor, ...]:
    count = int(count_nonzero(x))  # type: ignore[call-overload]
    # Few sizes mean few programs to compile.
    return tuple(indices[:count] for indices in nonzero(x, size=1 << count.bit_length()))


def unique_all(x: ArrayLike, /, *, size: int | None = None) -> UniqueAll:
    """The distinct elements in order, their first places, each element's rank, and the counts.

    Every NaN is distinct. A traced `x` needs `size`. Results are cut to it, or filled up with the
    least element and a count of 0.
    """
    if size is None:
        return with_elements(_every_unique, x, "Give the unique function a size.")
    return UniqueAll(*apply_all(_core.unique_all, (integer(size),), x))


def _every_unique(x: Array) -> UniqueAll:
    values, indices, inverse_indices, counts = unique_all(x, size=x.size)
    kept = slice(count_nonzero(counts))
    return UniqueAll(values[kept], indices[kept], inverse_indices, counts[kept])


def unique_counts(x: ArrayLike, /, *, size: int | None = None) -> UniqueCounts:
    """The distinct elements, and how often each occurs. See `unique_all`."""
    unique = unique_all(x, size=size)
    return UniqueCounts(unique.values, unique.counts)


def unique_inverse(x: ArrayLike, /, *, size: int | None = None) -> UniqueInverse:
    """The distinct elements, and each element's rank among them. See `unique_all`."""
    unique = unique_all(x, size=size)
    return UniqueInverse(unique.values, unique.inverse_indices)


def unique_values(x: ArrayLike, /, *, size: int | None = None) -> Tensor:
    """The distinct elements, in order. See `unique_all`."""
    return unique_all(x, size=size).values
