"""Applying one operation: it joins the graph being built, or else is compiled and run at once."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from adjoin import _core
from adjoin._array import Array
from adjoin._dtypes import EXACT, DType, Kind, kind_of, meet
from adjoin._errors import ShapeError
from adjoin._jit import compile_on_demand
from adjoin._tensor import ArrayLike, Tensor
from adjoin._trace import Result, Trace, active_trace
from adjoin._value import Value

_EAGER_CACHE_SIZE = 2048
_WIDEST = {kind_of(dtype): dtype for dtype in EXACT.values()}


class Operation(NamedTuple):
    """All that is fixed about an operation before it meets its operands."""

    #: Takes the operands, as the extension's values, and then the options. Gives a value, or for
    #: `apply_several` a list of them.
    build: Callable[..., Any]
    options: tuple[Any, ...] = ()
    #: How many leading operands take no part in promotion: conditions, masks and indices.
    apart: int = 0
    #: Whether `build` takes Python scalars in place of some values.
    takes_scalars: bool = False
    #: Whether `build` takes None in place of some values.
    takes_none: bool = False
    #: Whether integers are converted to floats before they meet.
    floats: bool = False
    #: Whether the result has a dtype of its own, even if all the operands are weak.
    strong: bool = False


def apply(operation: Operation, *operands: ArrayLike) -> Tensor:
    """The result is a Value if a graph is being built, and otherwise an Array."""
    given = [as_tensor(item) if isinstance(item, list | tuple) else item for item in operands]
    if (trace := active_trace(given)) is not None:
        staged: Tensor = _stage(trace, operation, given)
        return staged
    result: Tensor = _run_at_once(operation, *given)
    return result


def apply_several(operation: Operation, *operands: ArrayLike) -> tuple[Tensor, ...]:
    """As `apply`, for an operation that builds a list of results."""
    return cast("tuple[Tensor, ...]", apply(operation, *operands))


def apply_all(
    build: Callable[..., Sequence[_core.Value]], options: tuple[Any, ...], *operands: ArrayLike
) -> tuple[Tensor, ...]:
    """For an operation with several results, whose operands do not promote."""
    given = [as_tensor(operand) for operand in operands]
    if (trace := active_trace(given)) is None:
        results: tuple[Tensor, ...] = _run_all_at_once(build, options, *given)
        return results
    values = [trace.lift(operand) for operand in given]
    weak = {value.dtype.value for value in values if value._weak}
    weak -= {value.dtype.value for value in values if not value._weak}
    nodes = build(*(value._node for value in values), *options)
    return tuple(Value(node, node.dtype in weak) for node in nodes)


def with_elements(function: Callable[[Array], Result], operand: ArrayLike, advice: str) -> Result:
    """Runs `function` at once, even within a trace, for a shape that depends on elements."""
    array = as_array(operand, "to know a result's shape", advice)
    return contextvars.Context().run(function, array)


def as_array(operand: ArrayLike, use: str, advice: str) -> Array:
    """Raises TracerError for a traced value, with what its elements were needed for."""
    tensor = as_tensor(operand)
    if isinstance(tensor, Value):
        tensor._refuse(use, advice)
    return tensor


def as_tensor(operand: ArrayLike) -> Array | Value:
    """Borrows where it can. Lists of Python numbers are weak, as the numbers are."""
    if isinstance(operand, Array | Value):
        return operand
    if not isinstance(operand, list | tuple):
        return _core.view(operand)
    import numpy as np

    leaves, _ = _core.flatten(operand)
    types = set(map(type, leaves))
    # NumPy cannot read a traced value, and would not let a number take the dtype of an array.
    if Value in types or (Array in types and not types.isdisjoint(EXACT)):
        return as_tensor(apply(Operation(stack_operands, (0,)), *operand))
    try:
        array = _core.view(np.array(operand, dtype=None if leaves else np.int64))
    except ValueError as error:
        raise ShapeError(f"expected nested lists of one shape: {error}") from None
    weak = types.issubset(EXACT) and array.dtype is not DType.bool_
    return _core.with_weak(array, weak)


def stack_operands(*arguments: Any) -> _core.Value:
    return _core.stack(arguments[:-1], arguments[-1])


def _stage(trace: Trace, operation: Operation, operands: Sequence[Any]) -> Any:
    def lift(operand: Any, keep_scalar: bool) -> Any:
        keep = (operand is None and operation.takes_none) or (
            keep_scalar and type(operand) in EXACT
        )
        return operand if keep else trace.lift(operand)

    apart = [lift(operand, False) for operand in operands[: operation.apart]]
    meeting = [lift(operand, operation.takes_scalars) for operand in operands[operation.apart :]]
    if not any(isinstance(operand, Value) for operand in meeting):
        meeting[0] = trace.lift(meeting[0])
    meeting, weak = _settle_weak(meeting, operation.floats)
    nodes = [item._node if isinstance(item, Value) else item for item in (*apart, *meeting)]
    built = operation.build(*nodes, *operation.options)

    def wrap(node: _core.Value) -> Value:
        return Value(node, weak and not operation.strong and node.dtype != DType.bool_.value)

    return tuple(map(wrap, built)) if isinstance(built, list) else wrap(built)


def _settle_weak(operands: list[Any], floats: bool) -> tuple[list[Any], bool]:
    """Gives weak values the dtype that the operands meet in, and says if the result is weak.

    The library promotes the rest itself, and rounds each Python scalar once to that dtype.
    """
    values = [operand for operand in operands if isinstance(operand, Value)]
    weak_kinds = [kind_of(value.dtype) for value in values if value._weak]
    weak_kinds += [
        kind_of(EXACT[type(item)]) for item in operands if type(item) in (int, float, complex)
    ]
    if not weak_kinds:
        return operands, False
    strong = [value.dtype.value for value in values if not value._weak]
    dtype = DType(functools.reduce(_core.promote, strong, DType.bool_.value))
    weak = kind_of(dtype) < min(max(weak_kinds), Kind.FLOAT)
    dtype = meet(dtype, _WIDEST[max(weak_kinds)])
    # A Python integer from 2**63 up is held as uint64.
    if weak and dtype is DType.int64 and any(value.dtype is DType.uint64 for value in values):
        dtype = DType.uint64
    if floats and kind_of(dtype) < Kind.FLOAT:
        dtype = DType.float64 if dtype.size_bytes == 8 else DType.float32

    def convert(operand: Any) -> Any:
        if isinstance(operand, Value) and (operand._weak or weak or floats):
            operand._require_fit(dtype)
            return Value(_core.astype(operand._node, dtype.value))
        return operand

    return [convert(operand) for operand in operands], weak


_run_at_once = compile_on_demand(apply, static_positions=(0,), capacity=_EAGER_CACHE_SIZE)
_run_all_at_once = compile_on_demand(apply_all, static_positions=(0, 1), capacity=_EAGER_CACHE_SIZE)
