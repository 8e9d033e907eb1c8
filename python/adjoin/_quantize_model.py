"""Quantising the weights and activations of a trained model, graph or function."""

from __future__ import annotations

import functools
import itertools
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias, TypeVar

from adjoin import _core
from adjoin._array import Array
from adjoin._devices import Device
from adjoin._dtypes import DTypeLike
from adjoin._errors import ArgumentError
from adjoin._graph import Graph
from adjoin._jit import jit_like
from adjoin._onnx import Model
from adjoin._quantizers import as_block_dtype
from adjoin._session import Session, declared
from adjoin._tensor import ArrayLike
from adjoin._trace import Capture, Trace, active_trace, name_of
from adjoin._value import Value

Kind = TypeVar("Kind", Model, Graph, Callable[..., Any])
Named: TypeAlias = Mapping[str, ArrayLike]
#: For each weight, by name: the least and the greatest of the activations that it multiplies.
Ranges: TypeAlias = Mapping[str, tuple[float, float]]
#: A graph, the values of its parameters, and samples of its inputs.
_Runs: TypeAlias = tuple[_core.Graph, Mapping[str, Array], list[dict[str, Array]]]
#: All that a graph depends on besides the types of its inputs, and those inputs.
_Sample: TypeAlias = tuple[Any, dict[str, Array]]

_MOST_HELD_SAMPLES = 64
_ARRAY = object()


def quantize_model(
    model: Kind,
    /,
    weights: DTypeLike = "int8",
    *,
    embeddings: DTypeLike | None = None,
    activations: Ranges | Literal["dynamic"] | None = None,
    exclude: str | Iterable[str] = (),
    constants: bool = False,
    params: Named | None = None,
    example: Named | None = None,
) -> Kind:
    """A new model, graph or jitted function, whose weights are packed in blocks and stay so.

    `weights` is for matrix products and `embeddings`, the same by default, for tables whose rows
    are looked up. Each is "int8", "int4" or a quantised dtype. `activations` has the products round
    their other factor to int8: within ranges from `calibrate`, or "dynamic" ones found in each run.

    Weights are parameters, apart from those in `exclude`, and with `constants` constants too. A
    function's parameters are the arrays that it captures. A graph needs their values as `params`,
    unless it came from `trace`. A model that does not run with 1 for each of its free dimensions
    needs an `example` of its inputs.
    """
    is_dynamic = isinstance(activations, str) and activations == "dynamic"
    if not (activations is None or is_dynamic or isinstance(activations, Mapping)):
        raise ArgumentError(
            f'quantize_model: expected ranges or "dynamic" as activations, got {activations!r}'
        )
    ranges = activations if isinstance(activations, Mapping) else {}
    options = _core.QuantizeOptions(
        as_block_dtype(weights).value,
        as_block_dtype(weights if embeddings is None else embeddings).value,
        [exclude] if isinstance(exclude, str) else list(exclude),
        bool(constants),
        {name: (float(low), float(high)) for name, (low, high) in ranges.items()},
        is_dynamic,
    )
    _check_kind("quantize_model", model, params)
    if isinstance(model, Model):
        inputs = _declared(model.inputs, example or {})
        compiler = model._compiler
        return Model(_core.quantize_model(compiler.model, options, inputs), compiler.target)
    if example is not None:
        raise ArgumentError("quantize_model: only a Model takes an example")
    quantizer = _core.Quantizer(options)
    if isinstance(model, Graph):
        return Graph._wrap(*quantizer.quantize(model._graph, _params_of(model, params)))
    return jit_like(model, _with_weights_packed(model, quantizer))


def calibrate(
    model: Model | Graph | Callable[..., Any],
    samples: Iterable[Any],
    /,
    *,
    percentile: float = 100,
    params: Named | None = None,
    device: Device | str = "cpu",
) -> dict[str, tuple[float, float]]:
    """For each weight, the range of the activations that it multiplies in runs on `samples`.

    A sample is a dict of inputs by name or, for a function, also a tuple of arguments or a single
    one. At a `percentile` of 100 a range is from the least activation to the greatest. At 99.9 it
    leaves out 0.05% of them at each end. `params` is as for `quantize_model`.
    """
    _check_kind("calibrate", model, params)
    if isinstance(samples, Mapping):
        raise ArgumentError("calibrate: expected several samples, got one dict; put it in a list")
    if isinstance(model, Model):
        runs = _runs_of_model(model, samples)
    elif isinstance(model, Graph):
        runs = _runs_of_graph(model, params, samples)
    else:
        runs = _runs_of_function(model, samples)
    calibrator = _core.Calibrator(Session(device)._session)
    for graph, values, some in runs:
        calibrator.observe(graph, values, some)
    return calibrator.ranges(float(percentile))


def _check_kind(operation: str, model: object, params: Named | None) -> None:
    if not isinstance(model, Graph) and not callable(model):
        kind = type(model).__name__
        raise ArgumentError(f"{operation}: expected a Model, a Graph or a function, got {kind}")
    if params is not None and not isinstance(model, Graph):
        raise ArgumentError(f"{operation}: only a Graph takes params")


def _declared(ports: Iterable[Any], given: Named) -> dict[str, Array]:
    if not isinstance(given, Mapping):
        raise ArgumentError(f"expected a dict of arrays by name, got {type(given).__name__}")
    dtypes = {port.name: port.dtype for port in ports}
    return {name: declared(name, value, dtypes.get(name)) for name, value in given.items()}


def _snapshots(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Their owner may change borrowed arrays, as a loader does that refills one buffer."""
    return {
        name: _core.host_copy(array) if _core.is_borrowed(array) else array
        for name, array in arrays.items()
    }


def _params_of(graph: Graph, params: Named | None) -> dict[str, Array]:
    return {**graph._param_values, **_snapshots(_declared(graph.params(), params or {}))}


def _in_groups(samples: Iterable[_Sample]) -> Iterator[tuple[Any, list[dict[str, Array]]]]:
    """Neighbours with one key and the same types share a program, but are not all held at once."""

    def signature(sample: _Sample) -> tuple[Any, ...]:
        key, arrays = sample
        return key, {name: (array.shape, array.dtype) for name, array in arrays.items()}

    for (key, _), group in itertools.groupby(samples, signature):
        copies = (_snapshots(arrays) for _, arrays in group)
        while some := list(itertools.islice(copies, _MOST_HELD_SAMPLES)):
            yield key, some


def _runs_of_graph(graph: Graph, params: Named | None, samples: Iterable[Named]) -> Iterator[_Runs]:
    values = _params_of(graph, params)
    for _, some in _in_groups((None, _declared(graph.inputs(), each)) for each in samples):
        yield graph._graph, values, some


def _runs_of_model(model: Model, samples: Iterable[Named]) -> Iterator[_Runs]:
    params = model.params
    shaping_inputs: set[str] = set()

    def graph_for(inputs: dict[str, Array]) -> _core.Graph:
        def read(name: str) -> Array:
            shaping_inputs.update({name} & inputs.keys())
            return (params | inputs)[name]

        shapes = {name: array.shape for name, array in inputs.items()}
        return model._compiler.model.graph(shapes, read)

    for _, some in _in_groups((None, _declared(model.inputs, each)) for each in samples):
        graph = graph_for(some[0])
        if shaping_inputs:
            yield from ((graph_for(inputs), params, [inputs]) for inputs in some)
        else:
            yield graph, params, some


def _runs_of_function(function: Callable[..., Any], samples: Iterable[Any]) -> Iterator[_Runs]:
    def split(sample: Any) -> _Sample:
        """The arguments with `_ARRAY` in place of each array, and those arrays."""
        if isinstance(sample, Mapping):
            call: Any = (), dict(sample)
        else:
            call = sample if isinstance(sample, tuple) else (sample,), {}
        leaves, structure = _core.flatten(call)
        arrays = map(_core.view, filter(_is_array, leaves))
        outline = structure.build([_ARRAY if _is_array(leaf) else leaf for leaf in leaves])
        return outline, {f"argument_{at}": array for at, array in enumerate(arrays)}

    for outline, some in _in_groups(map(split, samples)):
        leaves, structure = _core.flatten(outline)
        arrays = iter(some[0].values())
        given = [next(arrays) if leaf is _ARRAY else leaf for leaf in leaves]
        traced = _WeightsTrace(function, structure, given)
        yield traced.graph, traced.captured, some


def _is_array(leaf: object) -> bool:
    return hasattr(leaf, "shape")


def _with_weights_packed(
    function: Callable[..., Any], quantizer: _core.Quantizer
) -> Callable[..., Any]:
    lock = threading.Lock()

    @functools.wraps(function, updated=())
    def quantized(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = _core.flatten((args, kwargs))
        traced = _WeightsTrace(function, structure, leaves)
        with lock:
            graph, params = quantizer.quantize(traced.graph, traced.captured)
        outer = active_trace(leaves)
        assert outer is not None
        operands = [*traced.arguments.values(), *(params[name] for name in traced.captured)]
        nodes = outer.graph.call(graph, [outer.lift(operand)._node for operand in operands])
        return traced.result.build(list(map(Value, nodes, traced.weak_results)))

    return quantized


class _WeightsTrace(Trace):
    """A function's graph, in which a captured array has the same name in every trace.

    Leaves of the arguments that are not tensors are given to the function as they are.
    """

    def __init__(
        self, function: Callable[..., Any], structure: _core.Structure, leaves: list[Any]
    ) -> None:
        super().__init__(_core.Graph(name_of(function)), Capture.PARAMETER)
        self.arguments: dict[str, Any] = {}
        args, kwargs = structure.build([self._argument(leaf) for leaf in leaves])
        results, self.result = _core.flatten(self.run(lambda: function(*args, **kwargs)))
        outputs = [self.lift(result) for result in results]
        self.weak_results = [output._weak for output in outputs]
        self.set_outputs(outputs)

    def _argument(self, leaf: Any) -> Any:
        if not isinstance(leaf, Array | Value):
            return leaf
        name = f"argument_{len(self.arguments)}"
        self.arguments[name] = leaf
        value = self.input(name, leaf)
        if isinstance(leaf, Value):
            value._check_range = leaf._check_range
        return value

    def _name_for(self, array: Array) -> str:
        extents = "x".join(map(str, array.shape))
        return f"weight_{extents}_{zlib.crc32(array._bits().data):08x}"
