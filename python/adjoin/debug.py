"""Looking at values while a compiled program runs."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any

from adjoin import _core
from adjoin._arguments import require_functions
from adjoin._array import Array
from adjoin._creation import asarray
from adjoin._trace import active_trace

__all__ = ["callback", "print"]


def callback(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
    """Has every run call `function` with host copies of the arguments, which are trees of arrays.

    Callbacks run in the order they were added, and are never merged or dropped.
    """
    require_functions("callback", function)
    leaves, structure = _core.flatten((args, kwargs))

    def call(arrays: list[Any]) -> None:
        positional, keywords = structure.build(arrays)
        function(*positional, **keywords)

    if (trace := active_trace(leaves)) is None:
        call([asarray(_core.view(leaf), device="cpu") for leaf in leaves])
    else:
        _core.callback(call, [trace.lift(leaf)._node for leaf in leaves or [False]])


def print(template: str, /, *args: Any, **kwargs: Any) -> None:
    """Has every run print `template.format(*args, **kwargs)`."""

    def show(*positional: Array, **keywords: Array) -> None:
        builtins.print(template.format(*positional, **keywords))

    callback(show, *args, **kwargs)
