"""Derivatives as linear maps and as matrices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from adjoin import _core
from adjoin._arguments import Integers
from adjoin._complex import imag, make_complex, real
from adjoin._errors import ArgumentError
from adjoin._flat import Nodes, Subgraph, Tree, pair, positions_of, replaced, require_complex
from adjoin._jit import compile_on_demand, stage_or_run
from adjoin._records import Varying
from adjoin._trace import Trace, active_trace, name_of
from adjoin._value import Value


class _Traced(Subgraph):
    """`function(*primals)`, whose outputs are the leaves of its value and then those of `aux`."""

    def __init__(
        self,
        transform: str,
        outer: Trace,
        function: Callable[..., Any],
        primals: tuple[Any, ...],
        has_aux: bool,
    ) -> None:
        super().__init__(outer, name_of(function))
        self.point = Tree.varying(outer, primals)
        if not self.point.values:
            raise ArgumentError(f"{transform}: expected an array to differentiate in, got none")
        inputs = [self.trace.input(f"x{at}", value) for at, value in enumerate(self.point.values)]
        result = self.trace.run(lambda: function(*self.point.structure.build(inputs)))
        if has_aux:
            result, aux = pair(transform, result, "with has_aux, the function")
        self.value = Tree.of(self.trace, result)
        self.aux = Tree.of(self.trace, aux if has_aux else None)
        self.trace.graph.set_outputs(self.value.nodes + self.aux.nodes)
        self.arguments = self.point.arguments(outer)

    def aux_from(self, nodes: Nodes) -> Any:
        return self.aux.rebuild(nodes[len(nodes) - len(self.aux.values) :])


def linearize(
    function: Callable[..., Any], *primals: Any, has_aux: bool = False
) -> tuple[Any, ...]:
    """`function(*primals)`, and a function from a tangent of each primal to that of the value.

    Calling it does not repeat the work of `function`. With `has_aux`, `function` returns
    `(value, aux)`, and `aux` comes third.
    """
    value, derivative, aux = _linear_map("linearize", function, primals, has_aux)

    like_value = Varying(value)

    def push_forward(*tangents: Any) -> Any:
        return like_value.build(Varying(derivative(tangents)).leaves)

    return (value, push_forward, aux) if has_aux else (value, push_forward)


def vjp(function: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`function(*primals)`, and a function from its cotangent to a tuple of the primals'.

    Calling it does not repeat the work of `function`. With `has_aux`, `function` returns
    `(value, aux)`, and `aux` comes third.
    """
    value, pull_back, aux = _linear_map("vjp", function, primals, has_aux)
    return (value, pull_back, aux) if has_aux else (value, pull_back)


def _linear_map(
    transform: str, function: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool
) -> tuple[Any, Callable[[Any], Any], Any]:
    is_reverse = transform == "vjp"
    traced: _Traced
    graph: _core.Graph

    def build(outer: Trace) -> Any:
        nonlocal traced, graph
        traced = _Traced(transform, outer, function, primals, has_aux)
        split = _core.vjp if is_reverse else _core.linearize
        nodes, kept, graph = split(traced, traced.arguments, len(traced.aux.values))
        return traced.value.rebuild(nodes), traced.aux_from(nodes), [Value(node) for node in kept]

    def apply(residuals: list[Value], tree: Any) -> Any:
        trace = active_trace()
        assert trace is not None
        given, wanted = (traced.value, traced.point) if is_reverse else (traced.point, traced.value)
        nodes = [value._node for value in residuals] + given.match(transform, trace, tree)
        return wanted.rebuild(trace.graph.call(graph, nodes))

    value, aux, residuals = stage_or_run(build, primals)
    return value, functools.partial(compile_on_demand(apply), residuals), aux


def jacfwd(
    function: Callable[..., Any],
    argnums: Integers = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function for the Jacobian of `function`, in forward mode, which suits few arguments.

    It has the structure of the result, with that of the argument (for several, a tuple) at each
    leaf. A block has the axes of the result's leaf and then those of the argument's. With
    `has_aux`, `function` returns `(value, aux)`, and the result is `(jacobian, aux)`.
    `holomorphic` promises a holomorphic function of complex numbers, and gives its derivatives.
    """
    return _jacobian("jacfwd", function, argnums, has_aux, holomorphic)


def jacrev(
    function: Callable[..., Any],
    argnums: Integers = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """As `jacfwd`, in reverse mode, which suits few results."""
    return _jacobian("jacrev", function, argnums, has_aux, holomorphic)


def hessian(
    function: Callable[..., Any],
    argnums: Integers = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[..., Any]:
    """A function for the second derivatives of `function`: `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(function, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


def _with_a_real_side(
    transform: str,
    outer: Trace,
    function: Callable[..., Any],
    point: tuple[Any, ...],
    has_aux: bool,
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A function and a point with the Jacobian of a holomorphic `function` at `point`.

    For `jacrev` it gives the real parts of the results. For `jacfwd` it takes real parts.
    """
    is_reverse = transform == "jacrev"
    given = Tree.varying(outer, point)
    require_complex(transform, given.values)

    def real_parts(tree: Tree) -> Any:
        return tree.structure.build([real(value) for value in tree.values])

    @functools.wraps(function, updated=())
    def restricted(*args: Any) -> Any:
        if not is_reverse:
            parts = zip(Varying(args).leaves, given.values, strict=True)
            args = given.structure.build([make_complex(x, imag(z)) for x, z in parts])
        result = function(*args)
        value, aux = (
            pair(transform, result, "with has_aux, the function") if has_aux else (result, None)
        )
        inner = active_trace()
        assert inner is not None
        results = Tree.of(inner, value)
        require_complex(transform, results.values)
        value = real_parts(results) if is_reverse else value
        return (value, aux) if has_aux else value

    return restricted, point if is_reverse else real_parts(given)


def _jacobian(
    transform: str,
    function: Callable[..., Any],
    argnums: Integers,
    has_aux: bool,
    holomorphic: bool,
) -> Callable[..., Any]:
    is_reverse = transform == "jacrev"

    @functools.wraps(function, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        positions = positions_of(transform, argnums, len(args))

        @functools.wraps(function, updated=())
        def of_chosen(*point: Any) -> Any:
            return function(*replaced(args, positions, point), **kwargs)

        def build(outer: Trace) -> Any:
            point = tuple(args[at] for at in positions)
            target: Callable[..., Any] = of_chosen
            if holomorphic:
                target, point = _with_a_real_side(transform, outer, of_chosen, point, has_aux)
            traced = _Traced(transform, outer, target, point, has_aux)
            differentiate = _core.jacrev if is_reverse else _core.jacfwd
            nodes = differentiate(traced, traced.arguments, len(traced.aux.values))
            blocks = iter(nodes)

            def row(result: Value) -> Any:
                likes = [primal if is_reverse else result for primal in traced.point.values]
                tree = traced.point.structure.build([Value(next(blocks), x._weak) for x in likes])
                return tree if isinstance(argnums, Iterable) else tree[0]

            matrix = traced.value.structure.build([row(result) for result in traced.value.values])
            return (matrix, traced.aux_from(nodes)) if has_aux else matrix

        return stage_or_run(build, (args, kwargs))

    return jacobian
