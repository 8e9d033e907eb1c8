"""ONNX models."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from adjoin import _core
from adjoin._arguments import Integers, integers
from adjoin._array import Array
from adjoin._devices import Device
from adjoin._dtypes import DType, Precision, as_precision
from adjoin._errors import BindingError, UnsupportedError
from adjoin._graph import Graph
from adjoin._jit import Compiled, Target, compile_on_demand
from adjoin._precision import PrecisionPolicy, fields_of
from adjoin._session import declared
from adjoin._tensor import ArrayLike
from adjoin._trace import active_trace
from adjoin._value import Value

# Smaller than a function's, since on a GPU each of a model's programs has a large workspace.
_CACHE_SIZE = 32


class ModelPort(NamedTuple):
    """An input or an output, as the model's file declares it."""

    name: str
    #: For each axis an extent, a symbolic name or None. None if the file does not give the rank.
    shape: tuple[int | str | None, ...] | None
    dtype: DType


class _Elements:
    """The inputs and parameters whose elements determine a shape, as part of a signature."""

    __slots__ = ("_arrays", "_key")

    def __init__(self, inputs: Mapping[str, ArrayLike]) -> None:
        self._arrays = {}
        for name, value in inputs.items():
            # A traced input has no elements, which matters only if they are asked for.
            if not isinstance(value, Value):
                import numpy as np  # Here, so that importing adjoin stays quick.

                self._arrays[name] = np.array(_core.view(value).to_device(Device.cpu()))
        self._key = tuple((name, array.tobytes()) for name, array in self._arrays.items())

    def read(self, name: str) -> Array:
        if name not in self._arrays:
            raise _ElementsNeededError(name)
        return _core.view(self._arrays[name])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Elements) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


_NO_ELEMENTS = _Elements({})


class _ElementsNeededError(Exception):
    """A shape depends on the elements of the input or the parameter with this name."""

    def for_user(self) -> UnsupportedError:
        return UnsupportedError(
            f"model: a shape depends on the elements of {self.args[0]!r}, "
            "which are traced or not given"
        )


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
        self.dynamic_axes = model.dynamic_axes()

    def compile(self, call: _core.Structure, arrays: list[Array], _donors: list[int]) -> Compiled:
        (elements, *_), _ = call.build(arrays)
        session = self.target.session(arrays)
        graph = Graph._wrap(self._graph(elements, arrays), self.params)
        program = session.compile(graph, dynamic_axes=self.dynamic_axes)
        result = _core.flatten(dict.fromkeys(self.output_names, 0))[1]
        return program._program, result, [False] * len(self.output_names), []

    def stage(self, call: _core.Structure, inputs: list[ArrayLike]) -> dict[str, Value]:
        (elements, *_), _ = call.build(inputs)
        return self.call(elements, list(self.params.values()), inputs)

    def call(
        self, elements: _Elements, params: list[ArrayLike], inputs: list[ArrayLike]
    ) -> dict[str, Value]:
        trace = active_trace([*params, *inputs])
        assert trace is not None
        given = [trace.lift(item) for item in inputs]
        arguments = [*given, *map(trace.lift, params)]
        outputs = trace.graph.call(
            self._graph(elements, given), [value._node for value in arguments]
        )
        return dict(zip(self.output_names, map(Value, outputs), strict=True))

    def _graph(self, elements: _Elements, inputs: list[Array] | list[Value]) -> _core.Graph:
        shapes = (tensor.shape for tensor in inputs)
        return self.model.graph(dict(zip(self.input_names, shapes, strict=True)), elements.read)


class Model:
    """A model from `load_onnx`. Call it with its inputs by name, for a dict of its outputs.

    It is compiled when it is first called with each set of shapes, and with each value of the
    inputs that determine a shape. Those programs share their packed weights and, on the CPU, the
    kernels for dimensions that the file leaves open.
    """

    __slots__ = ("__weakref__", "_apply", "_call", "_compiler", "_inputs", "_shaping")

    def __init__(self, model: _core.Model, target: Target) -> None:
        compiler = self._compiler = _Compiler(model, target)
        self._inputs = {port.name: port for port in _ports(model.inputs())}
        # The inputs and parameters that have been seen to determine a shape.
        self._shaping: tuple[str, ...] = ()
        self._call = _core.make_function(
            compiler.compile, compiler.stage, ((0,), ()), ((), ()), _CACHE_SIZE
        )
        dynamic_axes = {
            f"inputs.{compiler.input_names.index(name)}": axes
            for name, axes in compiler.dynamic_axes.items()
        }
        self._apply = compile_on_demand(
            compiler.call, target, (0,), capacity=_CACHE_SIZE, dynamic_axes=dynamic_axes
        )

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
    def dynamic_axes(self) -> dict[str, list[int]]:
        """The axes of the inputs that the file declares without an extent, for `compile`."""
        return self._compiler.model.dynamic_axes()

    @property
    def params(self) -> dict[str, Array]:
        """A new dict of the floating-point weights. To run with others, use `apply`."""
        return dict(self._compiler.params)

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, Any]:
        given = self._in_order(inputs)
        return self._run(self._call, given, given, self._compiler.params)

    def apply(self, params: Mapping[str, ArrayLike], /, **inputs: ArrayLike) -> dict[str, Any]:
        """The outputs with `params` as the weights. It can be differentiated in them."""
        _check_names("parameter", self._compiler.params, params)
        weights = [params[name] for name in self._compiler.params]
        given = self._in_order(inputs)
        return self._run(self._apply, [weights, given], given, params)

    def graph(
        self,
        shapes: Mapping[str, Integers] | None = None,
        values: Mapping[str, ArrayLike] | None = None,
    ) -> Graph:
        """The graph for these input shapes. One that the file fixes may be left out.

        `values` has the inputs and parameters whose elements determine a shape, and the graph is
        right only for those. Give `params` to the compiled program's `set_params`.
        """
        extents, elements = self._signature(shapes, values)
        try:
            return Graph._wrap(self._compiler.model.graph(extents, elements.read))
        except _ElementsNeededError as error:
            raise error.for_user() from None

    def save(
        self,
        path: str | os.PathLike[str],
        shapes: Mapping[str, Integers] | None = None,
        values: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Writes `graph(shapes, values)` as a saved program, for `load_program`, without compiling.

        It has the model's weights, output names, precision and policy. Those of `values` that
        determine a shape become constants, which the program does not take.
        """
        compiler = self._compiler
        known = {**compiler.params, **(values or {})}
        params = {
            name: declared(name, known[name], own.dtype) for name, own in compiler.params.items()
        }
        extents, elements = self._signature(shapes, values)
        try:
            _core.save_model(
                os.fsencode(path),
                compiler.model,
                extents,
                elements.read,
                params,
                as_precision(compiler.target.precision).value,
                fields_of(compiler.target.policy),
            )
        except _ElementsNeededError as error:
            raise error.for_user() from None

    def _signature(
        self, shapes: Mapping[str, Integers] | None, values: Mapping[str, ArrayLike] | None
    ) -> tuple[dict[str, tuple[int, ...]], _Elements]:
        extents = {name: integers(shape) for name, shape in (shapes or {}).items()}
        known = {}
        for name, value in (values or {}).items():
            if name in self._compiler.params:
                known[name] = declared(name, value, self._compiler.params[name].dtype)
            elif name in self._inputs:
                known[name] = declared(name, value, self._inputs[name].dtype)
                extents.setdefault(name, integers(known[name].shape))
            else:
                raise BindingError(f"model: unknown input {name!r}")
        return extents, _Elements(known)

    def _run(
        self,
        function: Callable[..., Any],
        arguments: list[Any],
        inputs: list[ArrayLike],
        params: Mapping[str, ArrayLike],
    ) -> dict[str, Any]:
        while True:
            shaping, elements = self._shaping, _NO_ELEMENTS
            if shaping:
                named = dict(zip(self._inputs, inputs, strict=True), **params)
                elements = _Elements({name: named[name] for name in shaping})
            try:
                outputs: dict[str, Any] = function(elements, *arguments)
            except _ElementsNeededError as error:
                if error.args[0] in shaping:
                    raise error.for_user() from None
                self._shaping = (*shaping, error.args[0])
            else:
                return outputs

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
