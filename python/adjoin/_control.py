"""Loops and branches. Each function is traced into a body that is never unrolled."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from adjoin import _core
from adjoin._apply import as_tensor
from adjoin._arguments import require_functions
from adjoin._dtypes import Kind, kind_of
from adjoin._errors import ArgumentError, DTypeError, ShapeError
from adjoin._jit import stage_or_run
from adjoin._tensor import ArrayLike
from adjoin._trace import Trace
from adjoin._value import Value

#: Values, each with whether it is weak.
_Marked: TypeAlias = list[tuple[_core.Value, bool]]


def _marked(trace: Trace, leaves: list[Any]) -> _Marked:
    return [(value._node, value._weak) for value in map(trace.lift, leaves)]


def _build(structure: _core.Structure, marked: _Marked) -> Any:
    return structure.build([Value(node, weak) for node, weak in marked])


def _leaves_like(structure: _core.Structure, tree: Any, expectation: str) -> list[Any]:
    """The leaves of `tree` in the order of `structure`. Dicts may list their keys in another."""
    leaves, found = _core.flatten(tree)
    by_path = dict(zip(found.paths(), leaves, strict=True))
    paths = structure.paths()
    if set(paths) != set(by_path):
        raise ArgumentError(f"{expectation}, got {_outline(structure)} and {_outline(found)}")
    return [by_path[path] for path in paths]


def _outline(structure: _core.Structure) -> str:
    return repr(structure.build([...] * len(structure.paths()))).replace("Ellipsis", "*")


def _carried_leaves(operation: str, structure: _core.Structure, carry: Any) -> list[Any]:
    expectation = f"{operation}: expected the carry to have one structure before and after a step"
    return _leaves_like(structure, carry, expectation)


def _count(operation: str, name: str, count: Any) -> int | None:
    if count is None:
        return None
    if isinstance(count, Value) or not hasattr(count, "__index__"):
        raise ArgumentError(f"{operation}: expected an int as {name}, got {count!r}")
    if abs(number := operator.index(count)) >= 2**63:
        raise ArgumentError(f"{operation}: expected a {name} below 2**63, got {number}")
    return number


def _condition(operation: str, trace: Trace, condition: Any) -> Value:
    if condition is None or isinstance(condition, tuple | list | dict):
        kind = type(condition).__name__
        raise ShapeError(f"{operation}: expected a scalar as the condition, got {kind}")
    return trace.lift(condition)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    checkpoint_every: int | None = None,
) -> tuple[Any, Any]:
    """Calls `carry, y = f(carry, x)` for each slice `x` of `xs` along their first axis.

    Returns the last carry and the stacked `y`s. All are trees, and the carry keeps its structure,
    shapes and dtypes. `length` is needed only if `xs` is None. With `reverse`, the steps run from
    the last slice to the first, and each `y` stays at the position of its slice.

    With `checkpoint_every`, reverse mode keeps only the carry of every so many steps, and computes
    the steps between again. The square root of the length needs the least memory.
    """
    require_functions("scan", f)
    steps = _count("scan", "length", length)
    segment = _count("scan", "checkpoint_every", checkpoint_every)
    init_leaves, carried = _core.flatten(init)
    xs_leaves, sliced = _core.flatten(xs)

    def build(outer: Trace) -> Any:
        stacked: list[_core.Structure] = []

        def step(body: _core.Graph, carry: _Marked, x: _Marked) -> tuple[_Marked, _Marked]:
            inner = outer.within(body)
            result = inner.run(lambda: f(_build(carried, carry), _build(sliced, x)))
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise ArgumentError("scan: expected the function to return a pair (carry, y)")
            ys, structure = _core.flatten(result[1])
            stacked.append(structure)
            return _marked(inner, _carried_leaves("scan", carried, result[0])), _marked(inner, ys)

        operands = _marked(outer, init_leaves), _marked(outer, xs_leaves)
        carry, ys = _core.scan(step, outer.graph, *operands, steps, bool(reverse), segment)
        return _build(carried, carry), _build(stacked[-1], ys)

    carry, ys = stage_or_run(build, (init, xs))
    return carry, ys


def while_loop(
    cond_fun: Callable[[Any], ArrayLike],
    body_fun: Callable[[Any], Any],
    init_val: Any,
    *,
    max_steps: int | None = None,
) -> Any:
    """Replaces the carry, a tree, by `body_fun(carry)` for as long as `cond_fun(carry)` holds.

    With `max_steps`, the loop ends after that many steps at the latest. Reverse mode needs such a
    bound, and takes memory in proportion to it.
    """
    require_functions("while_loop", cond_fun, body_fun)
    bound = _count("while_loop", "max_steps", max_steps)
    leaves, carried = _core.flatten(init_val)

    def build(outer: Trace) -> Any:
        def condition(body: _core.Graph, carry: _Marked) -> _Marked:
            inner = outer.within(body)
            holds = inner.run(lambda: cond_fun(_build(carried, carry)))
            return _marked(inner, [_condition("while_loop", inner, holds)])

        def step(body: _core.Graph, carry: _Marked) -> _Marked:
            inner = outer.within(body)
            result = inner.run(lambda: body_fun(_build(carried, carry)))
            return _marked(inner, _carried_leaves("while_loop", carried, result))

        init = _marked(outer, leaves)
        return _build(carried, _core.while_loop(condition, step, outer.graph, init, bound))

    return stage_or_run(build, init_val)


def fori_loop(
    lower: ArrayLike,
    upper: ArrayLike,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    max_steps: int | None = None,
) -> Any:
    """Replaces the carry, a tree, by `body_fun(i, carry)` for each `i` in `range(lower, upper)`.

    This is a `scan` if the bounds are known now, and a `while_loop` if one is a traced value. Both
    end after `max_steps` at the latest.
    """
    require_functions("fori_loop", body_fun)
    first, last = as_tensor(lower), as_tensor(upper)
    for bound in (first, last):
        if kind_of(bound.dtype) is not Kind.INTEGER:
            raise DTypeError(f"fori_loop: expected integer bounds, got {bound.dtype}")
        if bound.ndim != 0:
            raise ShapeError(f"fori_loop: expected scalar bounds, got the shape {bound.shape}")
    limit = _count("fori_loop", "max_steps", max_steps)

    def step(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        structure = _core.flatten(carry[1])[1]
        leaves = _carried_leaves("fori_loop", structure, body_fun(*carry))
        return carry[0] + 1, structure.build(leaves)

    def build(outer: Trace) -> Any:
        # The index has the dtype that the bounds meet in.
        init = (outer.lift(first) + 0 * outer.lift(last), init_val)
        if isinstance(first, Value) or isinstance(last, Value):
            return while_loop(lambda carry: carry[0] < last, step, init, max_steps=limit)[1]
        length = max(int(last) - int(first), 0)
        length = length if limit is None else min(length, limit)
        return scan(lambda carry, _: (step(carry), None), init, length=length)[0][1]

    return stage_or_run(build, (first, last, init_val))


def cond(
    pred: ArrayLike, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands)` if the scalar `pred` is not 0, and otherwise `false_fun(*operands)`.

    Both are traced, and must return trees of the same structure, shapes and dtypes. Only one runs.
    """
    require_functions("cond", true_fun, false_fun)
    leaves, given = _core.flatten(operands)

    def build(outer: Trace) -> Any:
        results: list[_core.Structure] = []

        def traced(function: Callable[..., Any]) -> Callable[[_core.Graph, _Marked], _Marked]:
            def branch(body: _core.Graph, inputs: _Marked) -> _Marked:
                inner = outer.within(body)
                result = inner.run(lambda: function(*_build(given, inputs)))
                results.append(_core.flatten(result)[1])
                expectation = "cond: expected both branches to return one structure"
                return _marked(inner, _leaves_like(results[0], result, expectation))

            return branch

        predicate = _condition("cond", outer, pred)._node
        outputs = _core.cond(
            traced(true_fun), traced(false_fun), outer.graph, predicate, _marked(outer, leaves)
        )
        return _build(results[0], outputs)

    return stage_or_run(build, (pred, operands))
