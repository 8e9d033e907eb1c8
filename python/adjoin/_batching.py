"""Mapping a Python function over axes of its arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from adjoin import _core
from adjoin._arguments import integer, optional_integer, require_functions
from adjoin._errors import ArgumentError, ShapeError
from adjoin._flat import Subgraph, Tree, replaced
from adjoin._jit import stage_or_run
from adjoin._trace import Trace, name_of
from adjoin._value import Value


def vmap(
    function: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    axis_size: int | None = None,
) -> Callable[..., Any]:
    """`function` for each position along an axis of its arguments, computed all at once.

    `in_axes` is one axis for all the positional arguments, or a tuple with an item for each. An
    item is an axis, None for an argument that is passed as it is, or a tree of these that follows
    the top of the argument's. Keyword arguments are mapped over axis 0. `out_axes` says likewise
    where the results get the axis. `axis_size` is needed only if no argument is mapped.
    """
    require_functions("vmap", function)

    @functools.wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = _core.flatten((args, kwargs))
        all_axes = _axes_of("in_axes", in_axes, args) + _axes_of("in_axes", 0, kwargs)
        axes = {at: axis for at, axis in enumerate(all_axes) if axis is not None}

        def build(outer: Trace) -> Any:
            batches = Tree.of(outer, [leaves[at] for at in axes])
            single = Subgraph(outer, name_of(function))
            pairs = list(zip(batches.values, axes.values(), strict=True))
            inputs = [_member(single.trace, at, *each) for at, each in enumerate(pairs)]
            size = _size([batch.shape[axis] for batch, axis in pairs], axis_size)

            args, kwargs = structure.build(replaced(leaves, list(axes), inputs))
            returned = single.trace.run(lambda: function(*args, **kwargs))
            result = Tree.of(single.trace, returned)
            single.trace.graph.set_outputs(result.nodes)
            places = _axes_of("out_axes", out_axes, returned)
            batched = _core.vmap(single, list(axes.values()) or [None], places, size)
            return result.rebuild(batched(batches.arguments(outer)))

        return stage_or_run(build, leaves)

    return mapped


def _axes_of(name: str, axes: Any, tree: Any) -> list[int | None]:
    """An axis for each leaf of `tree`."""
    if not isinstance(axes, tuple | list | dict):
        return [optional_integer(axes)] * len(_core.flatten(tree)[0])
    if isinstance(axes, dict) and isinstance(tree, dict) and axes.keys() == tree.keys():
        return [axis for key in tree for axis in _axes_of(name, axes[key], tree[key])]
    if not isinstance(axes, dict) and isinstance(tree, tuple | list) and len(axes) == len(tree):
        return [axis for each in zip(axes, tree, strict=True) for axis in _axes_of(name, *each)]
    got = type(tree).__name__
    if isinstance(tree, tuple | list | dict):
        got += f" with the keys {list(tree)}" if isinstance(tree, dict) else f" of {len(tree)}"
    raise ArgumentError(f"vmap: expected {name} to follow the tree, got {axes!r} for a {got}")


def _member(trace: Trace, position: int, batch: Value, axis: int) -> Value:
    """An input like `batch` without `axis`."""
    if not -batch.ndim <= axis < batch.ndim:
        raise ShapeError(f"vmap: expected an axis of {batch} to map over, got {axis}")
    shape = list(batch.shape)
    del shape[axis]
    return Value(trace.graph.input(f"member_{position}", shape, batch.dtype.value), batch._weak)


def _size(extents: list[int], axis_size: int | None) -> int:
    if axis_size is not None:
        extents = [integer(axis_size), *extents]
    if not extents:
        raise ArgumentError("vmap: expected an argument to map over, or axis_size")
    if len(set(extents)) > 1:
        raise ShapeError(f"vmap: expected the mapped axes to have one extent, got {extents}")
    return extents[0]
