"""The trace in progress: the graph that operations are added to, and what becomes of arrays."""

from __future__ import annotations

import enum
import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from adjoin import _core
from adjoin._array import Array
from adjoin._dtypes import EXACT, DType
from adjoin._tensor import ArrayLike
from adjoin._value import Value

Result = TypeVar("Result")


class Capture(enum.Enum):
    """What a graph makes of an array that the traced function uses, but was not given."""

    #: For a graph that is compiled and kept. Work on the array is done once.
    PARAMETER = enum.auto()
    #: For a graph that runs once.
    INPUT = enum.auto()
    #: For a graph that the user builds and compiles.
    CONSTANT = enum.auto()


class Trace:
    """A graph under construction. Arrays are captured by the outermost of nested traces."""

    def __init__(self, graph: _core.Graph, capture: Capture, root: Trace | None = None) -> None:
        self.graph = graph
        #: The values of the captured inputs or parameters, by name.
        self.captured: dict[str, Array] = {}
        #: The positions of inputs that are weak integers, each with a dtype that it takes. Every
        #: call checks that they fit.
        self.narrowings: set[tuple[int, str]] = set()
        #: The values that this trace and those nested in it were given, if the graph runs once.
        self.operands: list[Value] = [] if root is None else root.operands
        self._input_count = 0
        #: Whether each operation is labelled with the user's file and line.
        self.is_labelled: bool = root is not None and root.is_labelled
        self._capture = capture
        self._root = root
        self._names: set[str] = set()
        # By identity. Holding the object keeps its identity from being reused.
        self._seen: dict[int, tuple[object, Array, Value]] = {}

    def nested(self, name: str) -> Trace:
        """A trace that may use the values of this one."""
        return self.within(self.graph.subgraph(name))

    def within(self, subgraph: _core.Graph) -> Trace:
        """The trace of a subgraph of this one's graph."""
        return Trace(subgraph, self._capture, self._root or self)

    def run(self, function: Callable[[], Result]) -> Result:
        """Calls `function` with this as the trace in progress."""
        token = _core.current_trace.set(self)
        try:
            return function()
        finally:
            _core.current_trace.reset(token)

    def input(self, name: str, like: Array | Value) -> Value:
        """A new input, with a suffix if `name` is taken."""
        node = self.graph.input(self._claim(name), like.shape, like.dtype.value)
        narrowings, position = self.narrowings, self._input_count
        self._input_count += 1
        return Value(node, like._weak, lambda dtype: narrowings.add((position, dtype)))

    def set_outputs(self, values: Sequence[Value]) -> None:
        """A function that returns no arrays gets an output all the same: graphs need one."""
        self.graph.set_outputs([value._node for value in values or [self.lift(False)]])

    def scalar(self, number: float, dtype: DType, weak: bool = False) -> Value:
        return Value(_core.full(self.graph, (), number, dtype.value), weak)

    def lift(self, operand: ArrayLike) -> Value:
        """`operand` as a value that this trace can use."""
        if isinstance(operand, Value):
            if self._capture is Capture.INPUT:
                self.operands.append(operand)
            return operand
        if type(operand) in EXACT:
            array = _core.view(operand)
            return _known(self.graph.constant(array), array)
        return (self._root or self)._lift_array(operand)

    def _lift_array(self, operand: ArrayLike) -> Value:
        array = _core.view(operand)
        # Another library's array may change, even between two uses in one trace.
        mutable = array is not operand or _core.is_borrowed(array)
        if seen := self._seen.get(id(operand)):
            _, snapshot, value = seen
            if not mutable or _core.same_bits(snapshot, array):
                return value
        if _core.is_borrowed(array):
            array = _core.with_weak(_core.host_copy(array), array._weak).to_device(array.device)
        value = _known(self._add_leaf(array), array)
        self._seen[id(operand)] = (operand, array, value)
        return value

    def _add_leaf(self, array: Array) -> _core.Value:
        is_number = array.ndim == 0 and array.device == "cpu"
        if self._capture is Capture.CONSTANT or (self._capture is Capture.PARAMETER and is_number):
            return self.graph.constant(array.to_device("cpu"))
        name = self._claim(self._name_for(array))
        self.captured[name] = array
        add = self.graph.param if self._capture is Capture.PARAMETER else self.graph.input
        return add(name, array.shape, array.dtype.value)

    def _name_for(self, array: Array) -> str:
        return f"captured_{len(self.captured)}"

    def _claim(self, name: str) -> str:
        unique, suffix = name, 0
        while unique in self._names:
            suffix += 1
            unique = f"{name}_{suffix}"
        self._names.add(unique)
        return unique


def _known(node: _core.Value, array: Array) -> Value:
    """The value of `node`, whose elements are those of `array`."""
    return Value(node, array._weak, functools.partial(_core.require_fit, array))


def active_trace(operands: Iterable[Any] = ()) -> Trace | None:
    """The trace in progress, else one for the graph of a value among `operands`, else None."""
    if (trace := _core.current_trace.get()) is not None:
        if trace.is_labelled:
            trace.graph.set_source(_calling_line())
        return trace
    for operand in operands:
        if isinstance(operand, Value):
            return Trace(operand._node.graph(), Capture.CONSTANT)
    return None


def _calling_line() -> str:
    """The file and line of the innermost call from outside this package."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}".encode(errors="backslashreplace").decode()


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", "function"))
