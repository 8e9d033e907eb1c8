"""Graphs that are built by hand."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import adjoin as aj
from adjoin import _core
from adjoin._arguments import Integers, integers
from adjoin._array import Array
from adjoin._dtypes import DType, DTypeLike, as_dtype
from adjoin._errors import GraphError
from adjoin._tensor import ArrayLike, Tensor
from adjoin._trace import Capture, Trace
from adjoin._value import Value


class Node(NamedTuple):
    """One operation of a graph. `source` is the label that was in force when it was added."""

    op: str
    operands: list[Value]
    results: list[Value]
    source: str


class Graph:
    """A computation over tensors of static shapes.

    Operations on its values add to it, and arrays that they meet become its constants.
    """

    __slots__ = ("__weakref__", "_graph", "_param_values")

    def __init__(self, name: str = "graph") -> None:
        self._graph = _core.Graph(name)
        self._param_values: Mapping[str, Array] = {}
        _built_by_hand[id(self)] = self

    @classmethod
    def _wrap(cls, graph: _core.Graph, param_values: Mapping[str, Array] | None = None) -> Graph:
        """`Session.compile` sets `param_values` in the program."""
        self = cls.__new__(cls)
        self._graph = graph
        self._param_values = param_values or {}
        return self

    @property
    def name(self) -> str:
        """The name that the graph was given."""
        return self._graph.name

    def input(self, name: str, shape: Integers, dtype: DTypeLike = DType.float32) -> Value:
        """A value given anew to every run. Inputs and parameters share one set of names."""
        return Value(self._graph.input(name, integers(shape), as_dtype(dtype).value))

    def param(self, name: str, shape: Integers, dtype: DTypeLike = DType.float32) -> Value:
        """A value given by `Program.set_param`. Work on parameters alone is done there."""
        return Value(self._graph.param(name, integers(shape), as_dtype(dtype).value))

    def constant(self, array: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """A value fixed now, read as `asarray` reads it."""
        return Value(self._nodes_of([aj.asarray(array, dtype)])[0])

    def set_outputs(self, outputs: Sequence[Tensor]) -> None:
        """Says what a run returns."""
        if isinstance(outputs, Tensor):
            raise GraphError(f"set_outputs: expected a list of values, got {outputs!r} alone")
        self._graph.set_outputs(self._nodes_of(outputs))

    def set_source(self, source: str) -> None:
        """Labels the nodes added from now on, for error messages and `Program.explain`."""
        self._graph.set_source(source)

    def call(self, callee: Graph, arguments: Sequence[ArrayLike]) -> list[Value]:
        """Copies `callee` into this graph, and returns its outputs.

        `arguments` holds a value for each of its inputs, then for each of its parameters.
        """
        return _values(self._graph.call(callee._graph, self._nodes_of(arguments)))

    def inputs(self) -> list[Value]:
        """The inputs, in the order they were added."""
        return _values(self._graph.inputs())

    def params(self) -> list[Value]:
        """The parameters, in the order they were added."""
        return _values(self._graph.params())

    def outputs(self) -> list[Value]:
        """What `set_outputs` was last given."""
        return _values(self._graph.outputs())

    def nodes(self) -> list[Node]:
        """Every node, operands before their users."""
        return [
            Node(op, _values(operands), _values(results), source)
            for op, operands, results, source in self._graph.nodes()
        ]

    def verify(self) -> None:
        """Infers every node's types again and checks the structure. Raises if either is wrong."""
        self._graph.verify()

    def to_graphviz(self) -> str:
        """The nodes that the outputs and effects depend on, in the DOT language of Graphviz."""
        return _core.to_graphviz(self._graph)

    def _nodes_of(self, operands: Sequence[ArrayLike]) -> list[_core.Value]:
        trace = Trace(self._graph, Capture.CONSTANT)
        return [trace.lift(operand)._node for operand in operands]

    def __str__(self) -> str:
        return self._graph.text()

    def __repr__(self) -> str:
        return f"Graph({self.name!r})"


_built_by_hand: weakref.WeakValueDictionary[int, Graph] = weakref.WeakValueDictionary()


def hand_built_graph_of(values: Iterable[Value]) -> _core.Graph | None:
    """The graph of the first of `values` that belongs to one that a user made and still holds."""
    # Unlike iterating, `valuerefs` is safe while another thread makes a graph.
    held = [graph._graph for weak in _built_by_hand.valuerefs() if (graph := weak()) is not None]
    graphs = (value._node.graph() for value in values)
    return next((graph for graph in graphs if any(map(graph.is_same, held))), None)


def _values(nodes: Sequence[_core.Value]) -> list[Value]:
    return [Value(node) for node in nodes]
