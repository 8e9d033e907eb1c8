"""Exceptions to a program's precision: for classes of operation, and for single ones."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from adjoin import _core
from adjoin._dtypes import Precision, as_precision
from adjoin._errors import ArgumentError
from adjoin._flat import Flattened, Tree
from adjoin._trace import active_trace
from adjoin._value import Value

Pinned = TypeVar("Pinned")

_CLASSES = ("products", "attention", "embeddings", "intermediates")


class PrecisionPolicy:
    """The precision of each class of operation. A class that is left out follows the program's.

    `products` and `attention` round the matrices that they multiply. `embeddings` are tables of
    weights whose rows are looked up. `intermediates` are the results of half-precision products
    that wait in memory. `pinned` has the labels of nodes that stay f32, as `explain` shows them.
    """

    __slots__ = ("_classes", "_pinned")

    def __init__(
        self,
        *,
        products: Precision | str | None = None,
        attention: Precision | str | None = None,
        embeddings: Precision | str | None = None,
        intermediates: Precision | str | None = None,
        pinned: str | Iterable[str] = (),
    ) -> None:
        given = (products, attention, embeddings, intermediates)
        self._classes = tuple(None if own is None else as_precision(own).value for own in given)
        is_list = isinstance(pinned, Iterable) and not isinstance(pinned, str)
        labels = tuple(pinned) if is_list else (pinned,)
        if not all(isinstance(label, str) for label in labels):
            raise ArgumentError(f"PrecisionPolicy: expected labels to pin, got {pinned!r}")
        self._pinned = cast("tuple[str, ...]", labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PrecisionPolicy) and fields_of(self) == fields_of(other)

    def __hash__(self) -> int:
        return hash(fields_of(self))

    def __repr__(self) -> str:
        fields = zip((*_CLASSES, "pinned"), (*self._classes, self._pinned), strict=True)
        return f"PrecisionPolicy({', '.join(f'{name}={own!r}' for name, own in fields if own)})"


def fields_of(
    policy: PrecisionPolicy | None,
) -> tuple[tuple[str | None, ...], tuple[str, ...]] | None:
    """The policy as the extension takes it."""
    if policy is None:
        return None
    if not isinstance(policy, PrecisionPolicy):
        raise ArgumentError(f"expected a PrecisionPolicy, got {type(policy).__name__}")
    return policy._classes, policy._pinned


def pin_f32(target: Pinned, /) -> Pinned:
    """Keeps work in f32 at every precision, and its derivatives and batched forms with it.

    Given a function, pins every operation in it. Given a traced value, pins the one operation that
    gave it: `pin_f32(x @ w)`. An array is computed already, and is returned as it is.
    """
    if isinstance(target, Value):
        return cast(Pinned, Value(_core.pin_value(target._node), target._weak))
    if callable(target):
        return cast(Pinned, _pinned(target))
    _core.view(cast(Any, target))
    return target


def _pinned(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def in_f32(*args: Any, **kwargs: Any) -> Any:
        outer = active_trace(_core.flatten((args, kwargs))[0])
        if outer is None:
            return function(*args, **kwargs)
        # The arguments are captured, so those that are not arrays reach the function as they are.
        point = Tree.of(outer, ())
        flat = Flattened(lambda _: function(*args, **kwargs), point)
        nodes = outer.run(lambda: _core.pin_function(flat)(point.arguments(outer)))
        return flat.result.rebuild(nodes)

    return in_f32
