"""ONNX models."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from adjoin import _core
from adjoin._arguments import Integers, integers
from adjoin._devices import Device
from adjoin._dtypes import DType, Precision
from adjoin._errors import BindingError
from adjoin._graph import Graph
from adjoin._jit import Compiled, Target, compile_on_demand
from adjoin._precision import PrecisionPolicy
from adjoin._session import declared
from adjoin._tensor import Array, ArrayLike, Value
from adjoin._trace import active_trace

# Smaller than a function's, since each of a model's programs has a large workspace.
_CACHE_SIZE = 32


class ModelPort(NamedTuple):
    """An input or an output, as the model's file declares it."""

    name: str
    #: For each axis an extent, a symbolic name or None. None if the file does not give the rank.
    shape: tuple[int | str | None, ...] | None
    dtype: DType


class _Compiler:
    """Turns a model's inputs, in its order, into its outputs.

    It is apart from `Model` so that no cycle of references keeps the weights alive.
    """

    def __init__(self, model: _core.Model, target: Target) -> None:
        self.model = model
        self.target = target
        self.params = model.params()
        self.input_names = [name for name, _, _ in model.inputs()]
        self.output_names = [name for name, _, _ in model.outputs()]
        # Programs on one device share one copy of the weights.
        self._on_device: dict[Device, dict[str, Array]] = {}

    def compile(self, _: _core.Structure, arrays: list[Array], _donors: list[int]) -> Compiled:
        session = self.target.session(arrays)
        if (device := session.device) not in self._on_device:
            self._on_device[device] = {name: w.to_device(device) for name, w in self.params.items()}
        program = session.compile(Graph._wrap(self._graph(arrays), self._on_device[device]))
        result = _core.flatten(dict.fromkeys(self.output_names, 0))[1]
        return program._program, result, [False] * len(self.output_names), []

    def stage(self, _: _core.Structure, inputs: list[ArrayLike]) -> dict[str, Value]:
        return self.call(list(self.params.values()), inputs)

    def call(self, params: list[ArrayLike], inputs: list[ArrayLike]) -> dict[str, Value]:
        trace = active_trace([*params, *inputs])
        assert trace is not None
        given = [trace.lift(item) for item in inputs]
        arguments = [*given, *map(trace.lift, params)]
        outputs = trace.graph.call(self._graph(given), [value._node for value in arguments])
        return dict(zip(self.output_names, map(Value, outputs), strict=True))

    def _graph(self, inputs: list[Array] | list[Value]) -> _core.Graph:
        shapes = (tensor.shape for tensor in inputs)
        return self.model.graph(dict(zip(self.input_names, shapes, strict=True)))


class Model:
    """A model from `load_onnx`. Call it with its inputs by name, for a dict of its outputs.

    It is compiled when it is first called with each set of shapes.
    """

    __slots__ = ("__weakref__", "_apply", "_call", "_compiler", "_inputs")

    def __init__(self, model: _core.Model, target: Target) -> None:
        compiler = self._compiler = _Compiler(model, target)
        self._inputs = {port.name: port for port in _ports(model.inputs())}
        none = ((), ())
        self._call = _core.make_function(compiler.compile, compiler.stage, none, none, _CACHE_SIZE)
        self._apply = compile_on_demand(compiler.call, target, capacity=_CACHE_SIZE)

    @property
    def name(self) -> str:
        """The name of the file's graph."""
        return self._compiler.model.name()

    @property
    def inputs(self) -> list[ModelPort]:
        """The inputs, in the file's order."""
        return list(self._inputs.values())

    @property
    def outputs(self) -> list[ModelPort]:
        """The outputs, in the file's order."""
        return _ports(self._compiler.model.outputs())

    @property
    def params(self) -> dict[str, Array]:
        """A new dict of the floating-point weights. To run with others, use `apply`."""
        return dict(self._compiler.params)

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, Any]:
        outputs: dict[str, Any] = self._call(*self._in_order(inputs))
        return outputs

    def apply(self, params: Mapping[str, ArrayLike], /, **inputs: ArrayLike) -> dict[str, Any]:
        """The outputs with `params` as the weights. It can be differentiated in them."""
        _check_names("parameter", self._compiler.params, params)
        weights = [params[name] for name in self._compiler.params]
        outputs: dict[str, Any] = self._apply(weights, self._in_order(inputs))
        return outputs

    def graph(self, shapes: Mapping[str, Integers] | None = None) -> Graph:
        """The graph for these input shapes. One that the file fixes may be left out.

        Give `params` to the compiled program's `set_params`.
        """
        extents = {name: integers(shape) for name, shape in (shapes or {}).items()}
        return Graph._wrap(self._compiler.model.graph(extents))

    def _in_order(self, inputs: Mapping[str, ArrayLike]) -> list[ArrayLike]:
        _check_names("input", self._inputs, inputs)
        given = ((inputs[name], port) for name, port in self._inputs.items())
        return [
            value if isinstance(value, Value) else declared(port.name, value, port.dtype)
            for value, port in given
        ]

    def __repr__(self) -> str:
        return f"Model({self.name!r}, inputs={list(self._inputs)})"


def load_onnx(
    source: str | os.PathLike[str] | bytes,
    /,
    *,
    device: Device | str | None = None,
    precision: Precision | str = Precision.F32,
    policy: PrecisionPolicy | None = None,
    threads: int = 0,
) -> Model:
    """Reads a model from a path, or from the bytes of a file.

    Without `device`, a call runs where its inputs are. Raises FileError, FormatError, or an
    UnsupportedError that lists every unsupported operator.
    """
    target = Target.checked(device, precision, threads, policy)
    if isinstance(source, bytes | bytearray | memoryview):
        return Model(_core.load_onnx_bytes(bytes(source)), target)
    return Model(_core.load_onnx_file(os.fsencode(source)), target)


def _check_names(kind: str, expected: Collection[str], given: Collection[str]) -> None:
    unknown = [name for name in given if name not in expected]
    missing = [name for name in expected if name not in given]
    faults = [f"unknown {kind}s {unknown}"] if unknown else []
    faults += [f"missing {kind}s {missing}"] if missing else []
    if faults:
        raise BindingError(f"model: {' and '.join(faults)}")


def _ports(described: list[tuple[str, Any, str]]) -> list[ModelPort]:
    return [ModelPort(name, shape, DType(dtype)) for name, shape, dtype in described]
