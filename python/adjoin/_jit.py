"""Tracing Python functions into graphs, and compiling them once for each signature."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

from adjoin import _core
from adjoin._arguments import Integers, integers, require_functions
from adjoin._array import Array
from adjoin._devices import Device
from adjoin._dtypes import Precision
from adjoin._errors import ArgumentError, DeviceError, GraphError
from adjoin._graph import Graph, hand_built_graph_of
from adjoin._precision import PrecisionPolicy, fields_of
from adjoin._routing import Routing
from adjoin._session import Profile, Program, Session, axes_by_name
from adjoin._trace import Capture, Trace, active_trace, name_of
from adjoin._value import Value

_CACHE_SIZE = 128

#: A program, the structure of its result, which of its outputs are weak, and `Trace.narrowings`.
Compiled: TypeAlias = tuple[_core.Program, _core.Structure, list[bool], list[tuple[int, str]]]
#: Some of a function's arguments: their positions, and their names.
Selection: TypeAlias = tuple[Sequence[int], Sequence[str]]


class Jitted(Protocol):
    """What `jit` returns."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def __get__(self, instance: object, owner: type | None = None, /) -> Callable[..., Any]: ...

    def program(self, *args: Any, **kwargs: Any) -> Program:
        """The program for these arguments, as for saving. Its inputs and outputs are flat lists."""

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """Describes the program for these arguments, as `Program.explain` does."""

    def profile(self, *args: Any, **kwargs: Any) -> Profile:
        """Times each step of the program for these arguments. Nothing is donated."""

    def clear_cache(self) -> None:
        """Drops every compiled program."""


class Target(NamedTuple):
    """Where and how to run. Without a device, a call runs where its arrays are."""

    device: Device | None = None
    precision: Precision | str = Precision.F32
    threads: int = 0
    policy: PrecisionPolicy | None = None

    @staticmethod
    def checked(
        device: Device | str | None,
        precision: Precision | str,
        threads: int,
        policy: PrecisionPolicy | None,
    ) -> Target:
        """Refuses bad options now, and not at the first call."""
        fields_of(policy)
        target = Target(None if device is None else Device(device), precision, threads, policy)
        target.session(())
        return target

    def session(self, arrays: Iterable[Array]) -> Session:
        return _shared_session(
            self.device or _device_of(arrays), self.precision, self.threads, policy=self.policy
        )


_shared_session = functools.cache(Session)
_WHERE_THE_ARRAYS_ARE = Target()
_USUAL_ROUTING = Routing()


def _device_of(arrays: Iterable[Array]) -> Device:
    accelerators = {array.device for array in arrays} - {Device.cpu()}
    if len(accelerators) > 1:
        names = " and ".join(sorted(map(str, accelerators)))
        raise DeviceError(f"expected arrays on one device, got {names}; use device_put")
    return accelerators.pop() if accelerators else Device.cpu()


def jit(
    function: Callable[..., Any],
    /,
    *,
    device: Device | str | None = None,
    precision: Precision | str = Precision.F32,
    policy: PrecisionPolicy | None = None,
    threads: int = 0,
    static_argnums: Integers = (),
    static_argnames: str | Iterable[str] = (),
    donate_argnums: Integers = (),
    donate_argnames: str | Iterable[str] = (),
    dynamic_axes: Mapping[str, Integers] | None = None,
    check_finite: bool = False,
    matmul_routing: str = "measured",
    oscillation_threshold: float = 0.35,
    allow_large_n: bool = False,
    auto_widen: bool = True,
) -> Jitted:
    """Compiles `function` when it is first called with each signature.

    Arguments and results are nested tuples, lists and dicts of arrays. A signature is their
    structure, shapes, dtypes and devices, and the values of the static arguments, which must be
    hashable. Arrays that the function captures are read once, when it is traced, and become
    parameters. Without `device`, a call runs where its arrays are.

    `dynamic_axes` gives the axes whose extents will vary, by the name of an argument or of a part
    of one, such as "batch.tokens". A new extent is traced again, but reuses the CPU's kernels.

    Results may take the memory of donated arguments, whose arrays cannot be used afterwards.
    `check_finite` raises FloatingPointError, with the file and line, at the first operation that
    produces NaN or infinity. It is slow. The last four options are those of `Session.compile`.
    """
    require_functions("jit", function)
    positions, names = _selection(function, static_argnums, static_argnames)
    donated = _selection(function, donate_argnums, donate_argnames)
    if both := {*positions, *names} & {*donated[0], *donated[1]}:
        raise ArgumentError(f"jit: argument {max(both, key=str)!r} is both static and donated")
    target = Target.checked(device, precision, threads, policy)
    routing = Routing.checked(matmul_routing, oscillation_threshold, allow_large_n, auto_widen)
    compile_with_options = functools.partial(
        compile_on_demand,
        target=target,
        static_positions=positions,
        static_names=names,
        donated=donated,
        dynamic_axes=axes_by_name("jit", dynamic_axes),
        check_finite=check_finite,
        routing=routing,
    )
    return _jitted(function, compile_with_options)


def jit_like(original: Callable[..., Any], function: Callable[..., Any]) -> Jitted:
    """`jit(function)`, with the options of `original` if that is jitted."""
    return _jitted(function, getattr(original, "_compile_with_options", compile_on_demand))


def _jitted(function: Callable[..., Any], compile_with_options: Callable[..., Any]) -> Jitted:
    jitted = compile_with_options(function)
    functools.update_wrapper(jitted, function, updated=())
    jitted._compile_with_options = compile_with_options
    return cast(Jitted, jitted)


def trace(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graph:
    """The graph of `function` for arguments of these shapes and dtypes.

    Inputs are named after the arguments: `x`, or `params.w` within a tree. Captured arrays become
    parameters, whose values `Session.compile` sets.
    """
    leaves, structure = _core.flatten((args, kwargs))
    examples = [leaf if isinstance(leaf, Value) else _core.view(leaf) for leaf in leaves]
    traced, _, _ = _trace_call(function, structure, examples)
    return Graph._wrap(traced.graph, traced.captured)


def compile_on_demand(
    function: Callable[..., Any],
    target: Target = _WHERE_THE_ARRAYS_ARE,
    static_positions: Sequence[int] = (),
    static_names: Sequence[str] = (),
    capacity: int = _CACHE_SIZE,
    donated: Selection = ((), ()),
    dynamic_axes: Mapping[str, list[int]] | None = None,
    check_finite: bool = False,
    routing: Routing = _USUAL_ROUTING,
) -> _core.Function:
    """The extension calls `compile_call` for a new signature, and `stage_call` within a trace."""

    def compile_call(
        structure: _core.Structure, arrays: list[Array], donors: list[int]
    ) -> Compiled:
        traced, result, outputs = _trace_call(function, structure, arrays, is_labelled=check_finite)
        session = target.session([*arrays, *traced.captured.values()])
        graph = Graph._wrap(traced.graph, traced.captured)
        inputs = graph.inputs() if donors else []
        program = session.compile(
            graph,
            donate=[inputs[at] for at in donors],
            dynamic_axes=_axes_of_inputs(function, structure, dynamic_axes or {}),
            check_finite=check_finite,
            **routing._asdict(),
        )
        weak = [output._weak for output in outputs]
        return program._program, result, weak, sorted(traced.narrowings)

    def stage_call(structure: _core.Structure, leaves: list[Any]) -> Any:
        outer = active_trace(leaves)
        assert outer is not None
        args, kwargs = structure.build([outer.lift(leaf) for leaf in leaves])
        outputs, result = _core.flatten(outer.run(lambda: function(*args, **kwargs)))
        return result.build([outer.lift(output) for output in outputs])

    statics = (static_positions, static_names)
    return _core.make_function(compile_call, stage_call, statics, donated, capacity)


def stage_or_run(build: Callable[[Trace], Any], operands: Any) -> Any:
    """Adds `build`'s work to the graph that `operands` belong to, or else runs it now.

    `build` returns a tree of values. Nothing is cached, so it sees what its closure holds today.
    """
    if (outer := active_trace(_core.flatten(operands)[0])) is not None:
        return outer.run(lambda: build(outer))
    once = Trace(_core.Graph("call"), Capture.INPUT)
    try:
        leaves, result = _core.flatten(once.run(lambda: build(once)))
        outputs = [once.lift(leaf) for leaf in leaves]
        once.set_outputs(outputs)
    except GraphError:
        # Only tracing shows that the closure holds a value of a graph, where the work then belongs.
        if (graph := hand_built_graph_of(once.operands)) is None:
            raise
        home = Trace(graph, Capture.CONSTANT)
        return home.run(lambda: build(home))
    session = _WHERE_THE_ARRAYS_ARE.session(once.captured.values())
    arrays = session.compile(Graph._wrap(once.graph)).run(once.captured)
    pairs = zip(arrays, outputs, strict=False)
    return result.build([_core.with_weak(array, output._weak) for array, output in pairs])


def _trace_call(
    function: Callable[..., Any],
    structure: _core.Structure,
    examples: Sequence[Array | Value],
    is_labelled: bool = False,
) -> tuple[Trace, _core.Structure, list[Value]]:
    """`structure` is that of the pair (positional arguments, keyword arguments)."""
    traced = Trace(_core.Graph(name_of(function)), Capture.PARAMETER)
    traced.is_labelled = is_labelled
    names = _input_names(function, structure)
    inputs = [traced.input(name, example) for name, example in zip(names, examples, strict=True)]
    args, kwargs = structure.build(inputs)
    leaves, result = _core.flatten(traced.run(lambda: function(*args, **kwargs)))
    outputs = [traced.lift(leaf) for leaf in leaves]
    traced.set_outputs(outputs)
    return traced, result, outputs


def _input_names(function: Callable[..., Any], structure: _core.Structure) -> list[str]:
    parameters = _parameter_names(function)
    names = []
    for is_keyword, argument, *keys in structure.paths():
        if not is_keyword:
            argument = parameters[argument] if argument < len(parameters) else f"arg{argument}"
        name = ".".join(map(str, (argument, *keys)))
        names.append(name.encode(errors="backslashreplace").decode())
    return names


def _axes_of_inputs(
    function: Callable[..., Any], structure: _core.Structure, by_part: Mapping[str, list[int]]
) -> dict[str, list[int]]:
    """The axes of an argument are those of each array in it."""
    by_input: dict[str, list[int]] = {}
    names = _input_names(function, structure) if by_part else []
    for part, axes in by_part.items():
        within = [name for name in names if f"{name}.".startswith(f"{part}.")]
        if not within and part not in _parameter_names(function):
            raise ArgumentError(f"jit: expected one of {names} in dynamic_axes, got {part!r}")
        for name in within:
            by_input.setdefault(name, []).extend(axes)
    return by_input


def _parameter_names(function: Any) -> tuple[str, ...]:
    """Those that take positions, where the code says. Importing `inspect` would slow start-up."""
    if hasattr(function, "__func__"):
        return _parameter_names(function.__func__)[1:]
    if hasattr(function, "__wrapped__"):
        return _parameter_names(function.__wrapped__)
    code = getattr(function, "__code__", None)
    return () if code is None else tuple(code.co_varnames[: code.co_argcount])


def _selection(
    function: Callable[..., Any], argnums: Integers, argnames: str | Iterable[str]
) -> Selection:
    """An argument is selected whether it is passed by position or by name."""
    positions = list(integers(argnums))
    names = [argnames] if isinstance(argnames, str) else list(argnames)
    parameters = _parameter_names(function)
    named = [parameters[at] for at in positions if -len(parameters) <= at < len(parameters)]
    numbered = [at for at, name in enumerate(parameters) if name in names]
    return positions + numbered, names + named
