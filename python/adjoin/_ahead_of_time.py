"""Compiling a graph for a C program that has no compiler in it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from adjoin import _core
from adjoin._dtypes import Precision, as_precision
from adjoin._errors import ArgumentError
from adjoin._graph import Graph
from adjoin._precision import PrecisionPolicy, fields_of
from adjoin._session import declared_by_name, donated_names
from adjoin._tensor import ArrayLike
from adjoin._value import Value


class AheadOfTimeResult(NamedTuple):
    """The paths of the files that were written, and what they are for."""

    object: str
    header: str
    weights: str
    #: The runtime is the same for every model and target.
    runtime_header: str
    runtime_source: str
    target: str
    cpu: str
    object_bytes: int
    weights_bytes: int
    #: What a run needs for intermediate values.
    workspace_bytes: int


def compile_ahead_of_time(
    graph: Graph,
    folder: str | os.PathLike[str],
    /,
    params: Mapping[str, ArrayLike] | None = None,
    *,
    name: str = "model",
    target: str | None = None,
    cpu: str | None = None,
    output_names: Sequence[str] = (),
    donate: str | Value | Iterable[str | Value] = (),
    precision: Precision | str = Precision.F32,
    policy: PrecisionPolicy | None = None,
) -> AheadOfTimeResult:
    """Writes `name`.o, .h and .weights to `folder`, with the runtime that a C program needs.

    `params` has each parameter, other than the arrays that `trace` captured. `target` is a triple
    for Linux on x86-64 or AArch64, by default this machine's. `cpu` is "avx2", "avx512" or
    "avx512-vnni", or "neon" or "neon-dotprod", by default the target's first.
    Raises UnsupportedError for another target, or naming the steps that need this library.
    """
    if not isinstance(graph, Graph):
        raise ArgumentError(f"compile: expected a Graph, got {type(graph).__name__}")
    if isinstance(output_names, str):
        raise ArgumentError(f"compile: expected a list of output_names, got {output_names!r} alone")
    outputs = list(output_names)
    for text in (name, target or "", cpu or "", *outputs):
        if not isinstance(text, str):
            raise ArgumentError(f"compile: expected names, a target and a cpu as str, got {text!r}")

    dtypes = {param.name: param.dtype for param in graph.params()}
    given = declared_by_name({} if params is None else params, dtypes)
    paths, triple, level, *sizes = _core.compile_ahead_of_time(
        graph._graph,
        {**graph._param_values, **given},
        os.fsencode(folder),
        name,
        target or "",
        cpu or "",
        outputs,
        donated_names(donate),
        as_precision(precision).value,
        fields_of(policy),
    )
    return AheadOfTimeResult._make([*map(os.fsdecode, paths), triple, level, *sizes])
