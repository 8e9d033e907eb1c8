"""Compiling graphs for a device, and running them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import adjoin as aj
from adjoin import _core
from adjoin._arguments import Integers, integers
from adjoin._array import Array
from adjoin._devices import Device
from adjoin._dtypes import EXACT, DType, Precision, as_precision, kind_of
from adjoin._errors import ArgumentError, BindingError, DTypeError
from adjoin._foreign import borrow_output
from adjoin._graph import Graph
from adjoin._precision import PrecisionPolicy, fields_of
from adjoin._routing import Routing
from adjoin._tensor import ArrayLike
from adjoin._value import Value

_UNTYPED = (*EXACT, list, tuple)


class Port(NamedTuple):
    """An input, a parameter or an output of a program. An output's name may be empty."""

    name: str
    shape: tuple[int, ...]
    dtype: DType


class ProgramStatistics(NamedTuple):
    """What a program does, in numbers."""

    #: Kernel launches, library calls and callbacks in a run.
    steps: int
    #: How many different kernels those steps use.
    kernels: int
    #: Steps that depend on parameters alone, and so run in `set_param`.
    parameter_steps: int
    #: The arena that holds a run's intermediate values.
    workspace_bytes: int
    #: What the program holds between runs: parameters, or the forms that `set_param` gives them.
    parameter_bytes: int
    #: How many of those it did not make, because another program had, from the same arrays.
    reused_bytes: int


class StepProfile(NamedTuple):
    """What one step computes, what runs it, and the median of its times."""

    description: str
    place: str
    seconds: float


class Profile:
    """Where the time of a run goes. It prints as a table, the slowest steps first."""

    __slots__ = ("_profile",)

    def __init__(self, profile: _core.Profile) -> None:
        self._profile = profile

    @property
    def steps(self) -> list[StepProfile]:
        """The steps, in the order in which they run."""
        return [StepProfile(*step) for step in self._profile.steps()]

    def chrome_trace(self) -> str:
        """Every step of every run, as JSON that Perfetto and chrome://tracing open."""
        return self._profile.chrome_trace()

    def save_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes `chrome_trace()` to a file."""
        with open(path, "w", encoding="utf-8") as file:
            file.write(self.chrome_trace())

    def __repr__(self) -> str:
        return self._profile.table()


class Program:
    """A compiled graph, from `Session.compile`.

    Any number of threads may run it and set its parameters at once. Arrays must have the declared
    dtype; Python numbers, and lists of them, are given it.
    """

    __slots__ = ("_donated", "_dtypes", "_input_names", "_program")

    def __init__(self, program: _core.Program, donated: Sequence[str] = ()) -> None:
        self._program = program
        self._donated = donated
        self._input_names = [name for name, _, _ in program.inputs()]
        # Filled when it is first needed: `jit` and models never need it.
        self._dtypes: dict[str, DType] = {}

    @property
    def device(self) -> Device:
        """Where the program runs, and its results are."""
        return Device(self._program.device())

    def set_param(self, name: str, value: ArrayLike) -> None:
        """Keeps `value` on the device, and redoes the work that depends on parameters alone."""
        self.set_params({name: value})

    def set_params(self, values: Mapping[str, ArrayLike]) -> None:
        """A run sees all of the old values or all of the new. After an error, none has changed."""
        self._program.set_params(self._bind(values))

    def run(
        self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike] | None = None
    ) -> list[Array]:
        """The outputs, as new arrays. Inputs go by name, or in the order of `inputs()`."""
        return self._program.run(self._bind({} if inputs is None else inputs), self._donated)

    def run_into(
        self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike], outputs: Sequence[Any]
    ) -> None:
        """Writes the results to the caller's NumPy arrays or DLPack tensors.

        They must be writable and row-major, and must not overlap each other or an input.
        """
        if not isinstance(outputs, list | tuple):
            raise ArgumentError(
                f"run_into: expected a list of outputs, got {type(outputs).__name__}"
            )
        self._program.run_into(self._bind(inputs), [borrow_output(output) for output in outputs])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph, its options and the parameters that are set, for `load_program`.

        A failure leaves the old file. Raises UnsupportedError if the graph has a callback.
        """
        _core.save_program(self._program, os.fsencode(path))

    def explain(self) -> str:
        """Each step, what it fused and where it runs, and the bytes of workspace."""
        return self._program.explain()

    def profile(
        self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike] | None = None, runs: int = 10
    ) -> Profile:
        """Times each step of `runs` runs, after one more that warms up. Nothing is donated."""
        return Profile(self._program.profile(self._bind({} if inputs is None else inputs), runs))

    def statistics(self) -> ProgramStatistics:
        """The totals of `explain`."""
        return ProgramStatistics(*self._program.statistics())

    def inputs(self) -> list[Port]:
        """The inputs, in the graph's order."""
        return _ports(self._program.inputs())

    def params(self) -> list[Port]:
        """The parameters, in the graph's order."""
        return _ports(self._program.params())

    def outputs(self) -> list[Port]:
        """The outputs, in the graph's order."""
        return _ports(self._program.outputs())

    def _bind(self, values: Mapping[str, ArrayLike] | Sequence[ArrayLike]) -> dict[str, Array]:
        if isinstance(values, list | tuple):
            if len(values) != len(self._input_names):
                raise BindingError(f"expected the inputs {self._input_names}, got {len(values)}")
            values = dict(zip(self._input_names, values, strict=True))
        if not self._dtypes:
            self._dtypes = {port.name: port.dtype for port in self.inputs() + self.params()}
        return declared_by_name(values, self._dtypes)


class Session:
    """A device, opened for compiling. It is thread-safe, and its programs may outlive it.

    `threads=0` uses as many CPU threads as the affinity mask and the cgroup quota allow.
    `memory_limit` refuses to compile a program that needs more bytes on the device for one run.
    `policy` makes exceptions to `precision`.
    """

    __slots__ = ("_precision", "_session")

    def __init__(
        self,
        device: Device | str = "cpu",
        precision: Precision | str = Precision.F32,
        threads: int = 0,
        memory_limit: int | None = None,
        *,
        policy: PrecisionPolicy | None = None,
    ) -> None:
        self._precision = as_precision(precision)
        fields = fields_of(policy)
        try:
            self._session = _core.open_session(
                str(Device(device)), self._precision.value, threads, memory_limit, fields
            )
        except TypeError:
            raise ArgumentError(
                "Session: expected a number of threads and a memory_limit in bytes, as integers, "
                f"got {threads!r} and {memory_limit!r}"
            ) from None

    @property
    def device(self) -> Device:
        """Where the session's programs run. With "auto", where they run if they can."""
        return Device(self._session.device())

    @property
    def precision(self) -> Precision:
        """How they store and multiply float32 values."""
        return self._precision

    @property
    def threads(self) -> int:
        """How many CPU threads a run may use."""
        return self._session.threads()

    def compile(
        self,
        graph: Graph,
        *,
        optimize: bool = True,
        donate: str | Value | Iterable[str | Value] = (),
        dynamic_axes: Mapping[str, Integers] | None = None,
        check_finite: bool = False,
        precision: Precision | str | None = None,
        policy: PrecisionPolicy | None = None,
        matmul_routing: str = "measured",
        oscillation_threshold: float = 0.35,
        allow_large_n: bool = False,
        auto_widen: bool = True,
    ) -> Program:
        """`donate` lists inputs whose memory the outputs may take: `run` uses their arrays up.
        `precision` and `policy` each take the place of the session's.

        `dynamic_axes` gives, by an input's name, the axes whose extents will differ between graphs
        that are otherwise alike. The program takes the shapes of its own graph alone, but its CPU
        kernels serve the others' programs too.

        The last four govern Vulkan's half-precision products. `matmul_routing` is "measured",
        "oscillation", "wide" or "cooperative". `auto_widen=False` keeps them all cooperative.

        To help find a wrong result, `optimize=False` keeps one kernel to an operation, and
        `check_finite` raises FloatingPointError at the first to produce NaN or infinity.
        """
        if not isinstance(graph, Graph):
            raise ArgumentError(f"compile: expected a Graph, got {type(graph).__name__}")
        names = donated_names(donate)
        own = None if precision is None else as_precision(precision).value
        routing = Routing.checked(matmul_routing, oscillation_threshold, allow_large_n, auto_widen)
        compiled = self._session.compile(
            graph._graph,
            bool(optimize),
            names,
            bool(check_finite),
            own,
            fields_of(policy),
            *routing,
            axes_by_name("compile", dynamic_axes),
        )
        if graph._param_values:
            compiled.set_params({name: _core.view(w) for name, w in graph._param_values.items()})
        return Program(compiled, names)


def donated_names(donate: str | Value | Iterable[str | Value]) -> list[str]:
    """The checked form of `donate`."""
    listed = [donate] if isinstance(donate, str | Value) else donate
    names = [item.name if isinstance(item, Value) else item for item in listed]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"compile: expected inputs or their names to donate, got {names}")
    return names


def axes_by_name(operation: str, given: Mapping[str, Integers] | None) -> dict[str, list[int]]:
    """The checked form of `dynamic_axes`."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise ArgumentError(
            f"{operation}: expected dynamic_axes to be a dict of axes by name, got {given!r}"
        )
    return {name: list(integers(axes)) for name, axes in given.items()}


def declared(name: str, value: ArrayLike, dtype: DType | None) -> Array:
    """The array for a port of this dtype, which a value without a dtype of its own takes."""
    if type(value) not in _UNTYPED and not _core.is_weak(value):
        return _core.view(value)
    array = _core.view(aj.asarray(value))
    if dtype is None:
        return array
    if kind_of(array.dtype) > kind_of(dtype):
        raise DTypeError(f"expected {dtype} for {name!r}, got {array.dtype}")
    return _core.view(aj.asarray(value, dtype))


def declared_by_name(values: object, dtypes: Mapping[str, DType]) -> dict[str, Array]:
    """`declared` for each of a dict's values. The library refuses a name that has no port."""
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise BindingError(f"expected a dict of arrays by name, got {type(values).__name__}")
    return {name: declared(name, value, dtypes.get(name)) for name, value in values.items()}


def _ports(described: Sequence[tuple[str, list[int], str]]) -> list[Port]:
    return [Port(name, tuple(shape), DType(dtype)) for name, shape, dtype in described]
