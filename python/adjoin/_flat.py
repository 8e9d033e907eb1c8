"""Between functions of trees and the extension's transforms, which know only lists of values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

from adjoin import _core
from adjoin._arguments import Integers, integers
from adjoin._dtypes import Kind, kind_of
from adjoin._errors import ArgumentError, DTypeError
from adjoin._records import Varying
from adjoin._trace import Trace, active_trace
from adjoin._value import Value

Result = TypeVar("Result")
Nodes = list[_core.Value]


class Tree(NamedTuple):
    """A tree of traced values."""

    values: list[Value]
    structure: _core.Structure | Varying

    @staticmethod
    def of(trace: Trace, tree: Any) -> Tree:
        leaves, structure = _core.flatten(tree)
        return Tree([trace.lift(leaf) for leaf in leaves], structure)

    @staticmethod
    def varying(trace: Trace, tree: Any) -> Tree:
        """Without the leaves that derivatives hold fixed."""
        structure = Varying(tree)
        return Tree([trace.lift(leaf) for leaf in structure.leaves], structure)

    @property
    def nodes(self) -> Nodes:
        return [value._node for value in self.values]

    def arguments(self, trace: Trace) -> Nodes:
        """The nodes, such that a function called on them is added to the graph of `trace`.

        The extension finds that graph from the arguments, so an empty tree gets a spare one.
        """
        first, *rest = self.nodes or [trace.lift(False)._node]
        identity = _core.Graph("identity")
        identity.set_outputs([identity.input("x", first.shape, first.dtype)])
        return trace.graph.call(identity, [first]) + rest

    def rebuild(self, nodes: Sequence[_core.Value]) -> Any:
        """A tree like this one of the first of `nodes`, as weak as its own leaves."""
        pairs = zip(nodes, self.values, strict=False)
        return self.structure.build([Value(node, value._weak) for node, value in pairs])

    def match(self, what: str, trace: Trace, tree: Any, none_is_zero: bool = False) -> Nodes:
        """The leaves of `tree`, one for each of these. Dicts may list their keys in any order."""
        given = (Tree.varying if isinstance(self.structure, Varying) else Tree.of)(trace, tree)
        by_path = dict(zip(given.structure.paths(), given.values, strict=True))
        paths = self.structure.paths()
        missing = [path for path in paths if path not in by_path]
        if by_path.keys() - paths or not all(none_is_zero and _is_none(tree, at) for at in missing):
            raise ArgumentError(f"{what}: expected leaves at {paths}, got them at {list(by_path)}")
        nodes = []
        for path, example in zip(paths, self.values, strict=True):
            if (value := by_path.get(path)) is None:
                nodes.append(_core.full(trace.graph, example.shape, False, example.dtype.value))
            else:
                is_weak = value._weak or example._weak
                nodes.append(value._converted(what, example.dtype) if is_weak else value._node)
        return nodes


def _is_none(tree: Any, path: Iterable[Any]) -> bool:
    """Whether `path` leads to or through a None."""
    for key in path:
        try:
            tree = None if tree is None else tree[key]
        except (LookupError, TypeError):
            return False
    return tree is None


def require_complex(transform: str, values: Iterable[Value]) -> None:
    """For the arguments and results of a function that is said to be holomorphic."""
    for value in values:
        if kind_of(value.dtype) is not Kind.COMPLEX:
            raise DTypeError(
                f"{transform}: with holomorphic, expected complex arguments and results, "
                f"got {value}"
            )


def within(nodes: Nodes, function: Callable[[Trace], Result]) -> Result:
    """Calls `function` in a trace of the subgraph that the extension made for `nodes`."""
    outer = active_trace()
    assert outer is not None
    inner = Trace(nodes[0].graph(), outer._capture, outer._root or outer)
    return inner.run(lambda: function(inner))


class Flattened:
    """`function`, which takes a tree like `point`, as a function of lists. It notes its result."""

    result: Tree

    def __init__(self, function: Callable[[Any], Any], point: Tree) -> None:
        self._function = function
        self._point = point

    def __call__(self, nodes: Nodes) -> Nodes:
        self.result = within(
            nodes, lambda inner: Tree.of(inner, self._function(self._point.rebuild(nodes)))
        )
        return self.result.nodes


class Subgraph:
    """A function that is traced before it is transformed, for a transform that needs its result."""

    def __init__(self, outer: Trace, name: str) -> None:
        self.trace = outer.nested(name)

    def __call__(self, nodes: Nodes) -> Nodes:
        graph = self.trace.graph
        return nodes[0].graph().call(graph, nodes[: len(graph.inputs())])


def pair(transform: str, result: Any, expectation: str) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ArgumentError(f"{transform}: {expectation} must return a pair")
    return result[0], result[1]


def positions_of(transform: str, argnums: Integers, count: int) -> list[int]:
    """`argnums` among `count` arguments, counted from the start."""
    chosen = integers(argnums)
    positions = [at % count for at in chosen if -count <= at < count]
    if len(set(positions)) != len(chosen):
        raise ArgumentError(
            f"{transform}: expected distinct argnums within the {count} positional arguments, "
            f"got {chosen}"
        )
    return positions


def replaced(args: Sequence[Any], positions: Sequence[int], items: Sequence[Any]) -> list[Any]:
    """`args`, with `items` at `positions`."""
    by_position = dict(zip(positions, items, strict=True))
    return [by_position.get(at, arg) for at, arg in enumerate(args)]
