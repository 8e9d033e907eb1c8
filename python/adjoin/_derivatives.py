"""Derivatives of Python functions.

Each traces the function into a subgraph of the trace in progress, transforms that subgraph and
calls the result, so that they nest in any order. Outside a trace, the call is run at once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from adjoin import _core
from adjoin._arguments import Integers, integers
from adjoin._dtypes import Kind, kind_of
from adjoin._errors import ArgumentError, DTypeError, ShapeError
from adjoin._flat import pair, positions_of, replaced, require_complex
from adjoin._jit import stage_or_run
from adjoin._records import Varying
from adjoin._trace import Trace, name_of
from adjoin._value import Value


class _Subgraph:
    """`function(point)`, traced with an input for each leaf of `point`."""

    def __init__(
        self, transform: str, outer: Trace, function: Callable[[Any], Any], point: Any, name: str
    ) -> None:
        self._transform = transform
        self._outer = outer
        self.structure = Varying(point)
        self.point = [outer.lift(leaf) for leaf in self.structure.leaves]
        for value in self.point:
            if kind_of(value.dtype) < Kind.FLOAT:
                raise DTypeError(f"{transform}: expected floats to differentiate in, got {value}")
        self._inner = outer.nested(name)
        self._inputs = [self._inner.input(f"x{at}", value) for at, value in enumerate(self.point)]
        self.result = self._inner.run(lambda: function(self.structure.build(self._inputs)))

    def lift(self, tree: Any) -> tuple[list[Value], _core.Structure]:
        """The leaves of a part of the result."""
        leaves, structure = _core.flatten(tree)
        return [self._inner.lift(leaf) for leaf in leaves], structure

    def split_aux(self, has_aux: bool) -> tuple[Any, Any]:
        if not has_aux:
            return self.result, None
        return pair(self._transform, self.result, "with has_aux, the function")

    def loss(self, result: Any, holomorphic: bool = False) -> Value:
        if result is None or isinstance(result, tuple | list | dict):
            raise ShapeError(
                f"{self._transform}: expected the function to return a scalar, "
                f"got {type(result).__name__}"
            )
        loss = self._inner.lift(result)
        if loss.ndim != 0:
            raise ShapeError(f"{self._transform}: expected the result to be a scalar, got {loss}")
        if holomorphic:
            require_complex(self._transform, [*self.point, loss])
        elif kind_of(loss.dtype) is not Kind.FLOAT:
            raise DTypeError(f"{self._transform}: expected the result to be a float, got {loss}")
        return loss

    def direction(self, tangents: Any) -> list[Value]:
        """A tangent for each leaf of the point. Dicts may list their keys in another order."""
        given = Varying(tangents)
        by_path = dict(zip(given.paths(), given.leaves, strict=True))
        paths = self.structure.paths()
        if set(paths) != set(by_path):
            raise ArgumentError(
                f"{self._transform}: expected tangents at {paths}, got them at {list(by_path)}"
            )
        pairs = zip(self.point, paths, strict=True)
        return [self._tangent(primal, self._outer.lift(by_path[path])) for primal, path in pairs]

    def _tangent(self, primal: Value, tangent: Value) -> Value:
        message = f"{self._transform}: expected a tangent like {primal}, got {tangent}"
        if tangent.shape != primal.shape:
            raise ShapeError(message)
        if tangent.dtype is not primal.dtype and not (tangent._weak or primal._weak):
            raise DTypeError(message)
        return Value(tangent._converted(self._transform, primal.dtype))

    def call(
        self, transform: _core.Transform, outputs: Sequence[Value], added: Sequence[Value]
    ) -> list[_core.Value]:
        """Transforms the subgraph, and calls it at the point with the inputs that this added."""
        self._inner.set_outputs(outputs)
        graph = self._inner.graph
        if self._inputs:
            graph = transform(graph, [value._node for value in self._inputs])
        arguments = [*self.point, *added] if self._inputs else []
        return self._outer.graph.call(graph, [value._node for value in arguments])


def _like(examples: Sequence[Value], nodes: Sequence[_core.Value]) -> list[Value]:
    """The first of `nodes`, one for each example, as weak as the example is."""
    return [Value(nodes[at], example._weak) for at, example in enumerate(examples)]


def value_and_grad(
    function: Callable[..., Any],
    argnums: Integers = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function that returns `(value, gradient)`. See `grad`.

    With `has_aux`, it returns `((value, aux), gradient)`.
    """
    chosen = integers(argnums)
    is_single = not isinstance(argnums, Iterable)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        positions = positions_of("grad", chosen, len(args))

        def of_chosen(point: Sequence[Any]) -> Any:
            return function(*replaced(args, positions, point), **kwargs)

        def build(outer: Trace) -> Any:
            point = tuple(args[at] for at in positions)
            traced = _Subgraph("grad", outer, of_chosen, point, name_of(function))
            result, aux = traced.split_aux(has_aux)
            loss = traced.loss(result, holomorphic)
            outputs, structure = traced.lift((loss, aux) if has_aux else loss)
            # The gradient of a holomorphic function's real part is its derivative.
            traced_outputs = [Value(_core.real(loss._node)), *outputs] if holomorphic else outputs
            seed = outer.scalar(1.0, traced_outputs[0].dtype)
            nodes = traced.call(_core.grad_with_loss, traced_outputs, [seed])
            nodes = nodes[1:] if holomorphic else nodes
            gradients = traced.structure.build(_like(traced.point, nodes[len(outputs) :]))
            return structure.build(_like(outputs, nodes)), gradients[0] if is_single else gradients

        return stage_or_run(build, (args, kwargs))

    return differentiated


def grad(
    function: Callable[..., Any],
    argnums: Integers = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function that returns the gradient of `function`, whose result must be a scalar.

    The gradient has the structure of the argument at `argnums`; for several, it is a tuple. With
    `has_aux`, `function` returns `(value, aux)`, and the result is `(gradient, aux)`.
    `holomorphic` promises a holomorphic function from complex numbers to one, and gives f'.
    """
    both = value_and_grad(function, argnums, has_aux, holomorphic)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = both(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return gradient


def jvp(
    function: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: bool = False,
) -> tuple[Any, ...]:
    """`function(*primals)`, and its derivative along `tangents`.

    With `has_aux`, `function` returns `(value, aux)`, and the result is `(value, tangent, aux)`.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError("jvp: expected primals and tangents as tuples, an item to an argument")

    def build(outer: Trace) -> Any:
        traced = _Subgraph("jvp", outer, lambda args: function(*args), primals, name_of(function))
        result, aux = traced.split_aux(has_aux)
        values, structure = traced.lift(result)
        extras, aux_structure = traced.lift(aux)
        outputs = values + extras
        nodes = traced.call(_core.jvp, outputs, traced.direction(tangents))
        changes = nodes[len(outputs) :] if traced.point else [_zeros(outer, v) for v in values]
        value = structure.build(_like(values, nodes))
        tangent = Varying(structure.build(_like(values, changes)))
        answer = (value, Varying(value).build(tangent.leaves))
        if has_aux:
            return (*answer, aux_structure.build(_like(extras, nodes[len(values) :])))
        return answer

    return tuple(stage_or_run(build, (primals, tangents)))


def _zeros(trace: Trace, like: Value) -> _core.Value:
    return _core.full(trace.graph, like.shape, False, like.dtype.value)


def hvp(function: Callable[[Any], Any], x: Any, v: Any) -> Any:
    """H·v, where H is the Hessian at `x` of `function`, whose result must be a scalar.

    `x`, `v` and the result are trees of the same structure.
    """

    def build(outer: Trace) -> Any:
        traced = _Subgraph("hvp", outer, function, x, name_of(function))
        nodes = traced.call(_core.hvp, [traced.loss(traced.result)], traced.direction(v))
        products = nodes[len(nodes) - len(traced.point) :]
        return traced.structure.build(_like(traced.point, products))

    return stage_or_run(build, (x, v))
