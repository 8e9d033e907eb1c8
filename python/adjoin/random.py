"""Random numbers as pure functions of a key, a u32[2].

The generator is Threefry-2x32 applied to each element's position, so the bits are the same on every
device. A key gives the same numbers whenever it is used: `split` it, or `fold_in` a step's number,
to get new ones.
"""

from __future__ import annotations

from collections.abc import Callable

from adjoin import _core
from adjoin._apply import Operation, apply, as_tensor
from adjoin._arguments import Integers, integer, integers
from adjoin._creation import arange
from adjoin._dtypes import DType, DTypeLike, as_dtype
from adjoin._errors import ArgumentError
from adjoin._tensor import ArrayLike, Tensor

__all__ = [
    "bernoulli",
    "bits",
    "categorical",
    "fold_in",
    "key",
    "normal",
    "permutation",
    "randint",
    "split",
    "uniform",
]


def _draw(
    build: Callable[..., _core.Value],
    key: ArrayLike,
    *operands: ArrayLike,
    options: tuple[object, ...],
) -> Tensor:
    return apply(Operation(build, options, apart=1 if operands else 0, strong=True), key, *operands)


def key(seed: ArrayLike) -> Tensor:
    """The key of an integer of up to 64 bits."""
    return apply(Operation(_core.random_key, strong=True), seed)


def split(key: ArrayLike, num: int = 2) -> Tensor:
    """`num` new keys, as u32[num, 2]."""
    return _draw(_core.random_split, key, options=(integer(num),))


def fold_in(key: ArrayLike, data: ArrayLike) -> Tensor:
    """A new key for each value of the integer `data`. It is row `data` of `split`."""
    return _draw(_core.random_fold_in, key, data, options=())


def bits(key: ArrayLike, shape: Integers = (), dtype: DTypeLike = DType.uint32) -> Tensor:
    """Unsigned integers with every bit random."""
    return _draw(_core.random_bits, key, options=(integers(shape), as_dtype(dtype).value))


def uniform(
    key: ArrayLike,
    shape: Integers = (),
    dtype: DTypeLike = DType.float32,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> Tensor:
    """From `minval` up to `maxval`, which broadcast to `shape`. Between 0 and 1, it is never 1."""
    options = (integers(shape), as_dtype(dtype).value)
    return _draw(_core.random_uniform, key, minval, maxval, options=options)


def normal(key: ArrayLike, shape: Integers = (), dtype: DTypeLike = DType.float32) -> Tensor:
    """With a mean of 0 and a variance of 1."""
    return _draw(_core.random_normal, key, options=(integers(shape), as_dtype(dtype).value))


def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: Integers | None = None) -> Tensor:
    """True with probability `p`, which broadcasts to `shape` and is its default."""
    chance: Tensor = as_tensor(p)
    if chance._weak:
        chance = chance.astype(DType.float32)  # As in C++, so that a key gives the same draws.
    extents = chance.shape if shape is None else integers(shape)
    return _draw(_core.random_bernoulli, key, chance, options=(extents,))


def randint(
    key: ArrayLike,
    shape: Integers,
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike = DType.int64,
) -> Tensor:
    """From `minval` to `maxval` - 1, or `minval` if there is no such integer."""
    target = as_dtype(dtype).value
    if type(minval) is int and type(maxval) is int and minval < maxval:
        if not -(2**63) <= minval < maxval < 2**63:
            raise ArgumentError(f"randint: expected bounds of an i64, got {minval} and {maxval}")
        for extreme in (minval, maxval - 1):
            _core.filled((), extreme, target)  # Refuses a number that the dtype cannot hold.
    return _draw(_core.random_randint, key, minval, maxval, options=(integers(shape), target))


def categorical(key: ArrayLike, logits: ArrayLike, axis: int = -1) -> Tensor:
    """For each row along `axis`, an i64 position drawn with the probabilities softmax(logits)."""
    return _draw(_core.random_categorical, key, logits, options=(integer(axis),))


def permutation(key: ArrayLike, x: ArrayLike, axis: int = 0) -> Tensor:
    """`x`, shuffled along `axis`. An integer stands for `arange(x)`."""
    if as_tensor(x).ndim == 0:
        x = arange(integer(x))
    return _draw(_core.random_permutation, key, x, options=(integer(axis),))
