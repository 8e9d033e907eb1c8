"""Operations that the user's code defines or runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from adjoin import _core
from adjoin._apply import as_tensor
from adjoin._arguments import Integers, integer, integers, require_functions
from adjoin._array import Array
from adjoin._dtypes import DType, DTypeLike, as_dtype
from adjoin._errors import ArgumentError, DTypeError, ShapeError
from adjoin._jit import compile_on_demand, stage_or_run
from adjoin._session import declared
from adjoin._tensor import ArrayLike
from adjoin._trace import Capture, Trace, active_trace
from adjoin._value import Value

Rule: TypeAlias = Callable[..., Any]
#: A shape and the name of a dtype, as the extension has them.
_Type: TypeAlias = tuple[Sequence[int], str]
_Nodes: TypeAlias = list[_core.Value | None]
_Attributes: TypeAlias = dict[str, Any]


class ShapeDtypeStruct:
    """The type of an array, without its elements."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Integers, dtype: DTypeLike) -> None:
        self.shape = integers(shape)
        self.dtype = as_dtype(dtype)

    def __repr__(self) -> str:
        return f"ShapeDtypeStruct({self.shape}, {self.dtype})"


class DeviceBuffer(NamedTuple):
    """A dense, row-major operand or result of a CUDA kernel."""

    address: int
    shape: tuple[int, ...]
    dtype: DType


def pure_callback(function: Rule, result_types: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `function` returns for host copies of the arguments, which are trees of arrays.

    `result_types` is a tree like the result, of anything with a `shape` and a `dtype`. The function
    must have no effect, since a call may be dropped or made once for all runs. It has no
    derivative, and `vmap` calls it for each element.
    """
    require_functions("pure_callback", function)
    leaves, structure = _core.flatten((args, kwargs))
    examples, result = _core.flatten(result_types)
    types = _describe("pure_callback", examples)
    paths = result.paths()

    def call(arrays: list[Array]) -> list[Array]:
        positional, keywords = structure.build(arrays)
        returned = function(*positional, **keywords)
        try:
            found = [_follow(returned, path) for path in paths]
        except (LookupError, TypeError):
            raise ShapeError(
                f"pure_callback: expected a result laid out as {result_types!r}"
            ) from None
        return _host_results("pure_callback", found, types)

    def build(trace: Trace) -> Any:
        operands = [trace.lift(leaf)._node for leaf in leaves or [False]]
        return result.build([Value(node) for node in _core.pure_callback(call, types, operands)])

    return stage_or_run(build, leaves)


class CustomOp:
    """An operation of your own. It is registered for the life of the process, so make it once.

    Call it as `op(*operands, **attributes)`, which gives a tensor, or a tuple of several. An
    attribute is an int, a float, a string or a sequence of ints. Each function below also gets the
    attributes by name, and returns one value or a sequence of them.

    - `infer(*types)`: the results' types, as anything with a `shape` and a `dtype`.
    - `decompose(*operands)`: the results in other operations, for any missing rule or kernel.
    - `jvp(operands, results, tangents)`: the results' tangents. None, in or out, is a zero.
    - `transpose(operands, cotangents)`: a cotangent for each operand that is linear, and so is
      given as a ShapeDtypeStruct, and None for the others.
    - `batch(operands, is_batched)`: the results, all with a further first axis.
    - `cpu(*arrays)`: the results, computed from host copies.
    - `cuda(stream, operands, results)`: queues work on the stream. These are DeviceBuffers.

    With `may_run_on_host`, a device that has no kernel of its own runs `cpu` on the host. With
    `has_effect`, every call happens in every run and in order, and none is merged or dropped.
    """

    def __init__(
        self,
        name: str,
        infer: Rule,
        *,
        decompose: Rule | None = None,
        jvp: Rule | None = None,
        transpose: Rule | None = None,
        batch: Rule | None = None,
        cpu: Rule | None = None,
        cuda: Rule | None = None,
        may_run_on_host: bool = False,
        has_effect: bool = False,
    ) -> None:
        optional = {"decompose": decompose, "jvp": jvp, "transpose": transpose, "batch": batch}
        optional |= {"cpu": cpu, "cuda": cuda}
        self.name = name
        self._rules = {key: rule for key, rule in optional.items() if rule is not None}
        self._rules["infer"] = infer
        for key, rule in self._rules.items():
            if not callable(rule):
                raise ArgumentError(f"{name}: expected a function for {key}, got {rule!r}")
        adapters = {key: getattr(self, f"_{key}") for key in self._rules}
        self._op = _core.register_op(name, adapters, bool(may_run_on_host), bool(has_effect))
        self._run_at_once = compile_on_demand(self._stage, static_positions=(0,))

    def __call__(self, /, *operands: ArrayLike, **attributes: Any) -> Any:
        static = tuple((key, self._attribute(key, value)) for key, value in attributes.items())
        tensors = list(map(as_tensor, operands))
        run = self._run_at_once if active_trace(tensors) is None else self._stage
        return run(static, *tensors)

    def __repr__(self) -> str:
        return f"CustomOp({self.name!r})"

    def _attribute(self, key: str, value: Any) -> Any:
        if isinstance(value, float | str):
            return value
        try:
            return integers(value) if isinstance(value, Sequence) else integer(value)
        except ShapeError:
            raise ArgumentError(
                f"{self.name}: expected a number, a string or integers for {key}, got {value!r}"
            ) from None

    def _stage(self, static: Sequence[tuple[str, Any]], *operands: ArrayLike) -> Any:
        trace = active_trace(operands)
        assert trace is not None
        nodes = [trace.lift(operand)._node for operand in operands]
        results = tuple(map(Value, self._op.apply(nodes, dict(static))))
        return results[0] if len(results) == 1 else results

    # The extension calls these.

    def _infer(self, attributes: _Attributes, types: list[_Type]) -> list[_Type]:
        operands = [ShapeDtypeStruct(*each) for each in types]
        return _describe(self.name, _listed(self._rules["infer"](*operands, **attributes)))

    def _decompose(self, attributes: _Attributes, operands: _Nodes) -> _Nodes:
        return self._build("decompose", operands, attributes, *_values(operands))

    def _jvp(self, attributes: _Attributes, operands: _Nodes, *others: _Nodes) -> _Nodes:
        return self._build("jvp", operands, attributes, _values(operands), *map(_values, others))

    def _transpose(
        self, attributes: _Attributes, operands: _Nodes, types: list[_Type], cotangents: _Nodes
    ) -> _Nodes:
        pairs = zip(operands, types, strict=True)
        known = [ShapeDtypeStruct(*each) if node is None else Value(node) for node, each in pairs]
        return self._build("transpose", cotangents, attributes, known, _values(cotangents))

    def _batch(self, attributes: _Attributes, operands: _Nodes, is_batched: list[bool]) -> _Nodes:
        return self._build("batch", operands, attributes, _values(operands), is_batched)

    def _cpu(self, attributes: _Attributes, arrays: list[Array], types: list[_Type]) -> list[Array]:
        return _host_results(self.name, _listed(self._rules["cpu"](*arrays, **attributes)), types)

    def _cuda(self, attributes: _Attributes, stream: int, *parts: Any) -> None:
        self._rules["cuda"](stream, _buffers(*parts[:2]), _buffers(*parts[2:]), **attributes)

    def _build(self, rule: str, among: _Nodes, attributes: _Attributes, *arguments: Any) -> _Nodes:
        """Runs a rule in the graph that a transform is building, which holds `among`."""
        trace = Trace(next(node for node in among if node is not None).graph(), Capture.CONSTANT)
        returned = _listed(trace.run(lambda: self._rules[rule](*arguments, **attributes)))
        return [None if value is None else trace.lift(value)._node for value in returned]


def _listed(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [returned]


def _values(nodes: _Nodes) -> list[Value | None]:
    return [None if node is None else Value(node) for node in nodes]


def _buffers(addresses: list[int], types: list[_Type]) -> list[DeviceBuffer]:
    pairs = zip(addresses, types, strict=True)
    return [DeviceBuffer(address, tuple(shape), DType(dtype)) for address, (shape, dtype) in pairs]


def _follow(tree: Any, path: Sequence[Any]) -> Any:
    """The leaf at `path`. Going by keys keeps the order of a dict from mattering."""
    for key in path:
        if not isinstance(tree, dict | list | tuple):
            raise TypeError
        tree = tree[key]
    return tree


def _describe(name: str, examples: Sequence[Any]) -> list[_Type]:
    for example in examples:
        if not hasattr(example, "shape") or not hasattr(example, "dtype"):
            raise ArgumentError(f"{name}: expected a result's shape and dtype, got {example!r}")
    return [(integers(example.shape), as_dtype(example.dtype).value) for example in examples]


def _host_results(name: str, returned: Sequence[Any], types: Sequence[_Type]) -> list[Array]:
    if len(returned) != len(types):
        raise ShapeError(f"{name}: expected {len(types)} results, got {len(returned)}")
    arrays = []
    for position, (value, (shape, dtype)) in enumerate(zip(returned, types, strict=True)):
        array = declared(f"{name}'s result {position}", value, DType(dtype))
        if array.shape != tuple(shape) or array.dtype is not DType(dtype):
            error = DTypeError if array.shape == tuple(shape) else ShapeError
            raise error(
                f"{name}: expected {DType(dtype)}{list(shape)} as result {position}, "
                f"got {array.dtype}{list(array.shape)}"
            )
        arrays.append(array.to_device("cpu"))
    return arrays
