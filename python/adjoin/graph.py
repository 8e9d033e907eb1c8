"""Derivatives and batching as graph transforms.

Each result is an ordinary graph that keeps the inputs and parameters of the original, and can be
transformed again. `wrt` lists floating-point inputs or parameters, by value or by name. An added
name that is taken gets a numeric suffix.
"""

from __future__ import annotations

from collections.abc import Sequence

from adjoin import _core
from adjoin._arguments import integer
from adjoin._errors import ArgumentError
from adjoin._graph import Graph
from adjoin._value import Value

__all__ = ["grad", "grad_with_loss", "hvp", "jvp", "vmap"]


def jvp(graph: Graph, wrt: Sequence[Value | str]) -> Graph:
    """Adds an input `tangent_<name>` for each of `wrt`. Outputs: the outputs, their tangents."""
    return _transform(_core.jvp, graph, wrt)


def grad_with_loss(graph: Graph, wrt: Sequence[Value | str]) -> Graph:
    """Differentiates the first output, the loss, weighted by the added input `d_output`.

    Outputs: the loss, any further outputs, then a gradient for each of `wrt`.
    """
    return _transform(_core.grad_with_loss, graph, wrt)


def grad(graph: Graph, wrt: Sequence[Value | str]) -> Graph:
    """As `grad_with_loss`, with the gradients as the only outputs."""
    return _transform(_core.grad, graph, wrt)


def hvp(graph: Graph, wrt: Sequence[Value | str]) -> Graph:
    """Adds an input `tangent_<name>` for each of `wrt`: together, the direction v.

    The first output must be a scalar. Outputs: it, the gradients, gradient·v, the products H·v.
    """
    return _transform(_core.hvp, graph, wrt)


def vmap(graph: Graph, inputs: Sequence[Value | str], size: int) -> Graph:
    """Gives each of `inputs`, of any dtype, a first axis of extent `size`, and so every output."""
    extent = integer(size)
    return _transform(lambda inner, nodes: _core.vmap_graph(inner, nodes, extent), graph, inputs)


def _transform(transform: _core.Transform, graph: Graph, wrt: Sequence[Value | str]) -> Graph:
    variables = [wrt] if isinstance(wrt, Value | str) else list(wrt)
    for variable in variables:
        if not isinstance(variable, Value | str):
            raise ArgumentError(f"wrt: expected a value or a name, got {type(variable).__name__}")
    nodes = [item._node if isinstance(item, Value) else item for item in variables]
    return Graph._wrap(transform(graph._graph, nodes), graph._param_values)
