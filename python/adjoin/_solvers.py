"""Iterative solvers, on a sparse matrix or a function that multiplies by one."""

# ruff: noqa: N803
from __future__ import annotations

import numbers
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from adjoin import _core
from adjoin._apply import as_tensor
from adjoin._errors import ArgumentError, TracerError
from adjoin._jit import compile_on_demand, stage_or_run
from adjoin._sparse import CSR
from adjoin._tensor import ArrayLike, Tensor
from adjoin._trace import active_trace
from adjoin._value import Value

LinearFunction: TypeAlias = Callable[[Any], ArrayLike]
Operator: TypeAlias = CSR | LinearFunction
Preconditioner: TypeAlias = str | LinearFunction | None
WarningHandler: TypeAlias = Callable[[str], object]

_PRECONDITIONERS = ("jacobi", "ic0", "ilu0")


class ConvergenceWarning(RuntimeWarning):
    """A solve whose info nobody asked for has not converged."""


class SolveInfo(NamedTuple):
    """How a solve ended: scalars, or vectors with an element for each column of b."""

    converged: Tensor
    iterations: Tensor
    #: ‖b - A x‖, computed from the x that is returned.
    residual: Tensor
    #: The position of `status` among those that it lists.
    code: Tensor

    @property
    def status(self) -> Any:
        """One of "converged", "max_iter", "stagnated", "nonpositive_curvature", "breakdown" and
        "nonfinite", or a list of them."""
        code: Any = self.code
        if isinstance(code, Value):
            raise TracerError("a traced solve has no status yet: return its info, or use its code")
        return _names_of(code.tolist())


def _names_of(codes: Any) -> Any:
    if isinstance(codes, list):
        return [_names_of(code) for code in codes]
    return _core.solve_status_name(codes)


def cg(
    A: Operator,
    b: ArrayLike,
    max_iter: ArrayLike | None = None,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0,
    x0: ArrayLike | None = None,
    return_info: bool = False,
) -> Any:
    """Solves `A x = b` by conjugate gradients, for a symmetric positive definite `A`.

    `A` is a CSR matrix, or a function that multiplies a vector by the matrix and may use any value
    around it. `b` is a vector, or a matrix whose columns are solved one by one. The solve stops
    when `‖b - A x‖ ≤ max(tol ‖b‖, atol)`, or after `max_iter` iterations, by default ten for each
    unknown.

    Returns `x`, or `(x, info)` with `return_info`. Without it, a solve that does not converge gives
    a ConvergenceWarning. Derivatives are further solves, which always warn.
    """
    return _solve(_Method("cg", return_info), A, b, x0, max_iter, tol, atol)


def pcg(
    A: Operator,
    b: ArrayLike,
    max_iter: ArrayLike | None = None,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0,
    x0: ArrayLike | None = None,
    return_info: bool = False,
    *,
    preconditioner: Preconditioner = "jacobi",
) -> Any:
    """As `cg`, with "jacobi", "ic0", "ilu0" or a function that approximates `A⁻¹` on a vector."""
    method = _Method("pcg", return_info, _checked("pcg", preconditioner))
    return _solve(method, A, b, x0, max_iter, tol, atol)


def bicgstab(
    A: Operator,
    b: ArrayLike,
    max_iter: ArrayLike | None = None,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0,
    x0: ArrayLike | None = None,
    return_info: bool = False,
    *,
    preconditioner: Preconditioner = None,
) -> Any:
    """As `pcg`, by BiCGSTAB, for any square `A`. An iteration multiplies by it twice."""
    method = _Method("bicgstab", return_info, _checked("bicgstab", preconditioner))
    return _solve(method, A, b, x0, max_iter, tol, atol)


def gmres(
    A: Operator,
    b: ArrayLike,
    max_iter: ArrayLike | None = None,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0,
    x0: ArrayLike | None = None,
    return_info: bool = False,
    *,
    preconditioner: Preconditioner = None,
    restart: int = 20,
) -> Any:
    """As `pcg`, by GMRES, for any square `A`. It stores `restart` vectors, and starts again after
    that many iterations. `max_iter` counts iterations, not restarts."""
    if not isinstance(restart, numbers.Integral):
        raise ArgumentError(f"gmres: expected an int as restart, got {restart!r}")
    method = _Method("gmres", return_info, _checked("gmres", preconditioner), int(restart))
    return _solve(method, A, b, x0, max_iter, tol, atol)


def lsqr(
    A: Operator,
    b: ArrayLike,
    max_iter: ArrayLike | None = None,
    tol: ArrayLike = 1e-5,
    atol: ArrayLike = 0,
    x0: ArrayLike | None = None,
    return_info: bool = False,
) -> Any:
    """As `cg`, for any `A`: of the `x` that minimise `‖b - A x‖`, gives the nearest to `x0`.

    It has also converged when `‖Aᵀ r‖ ≤ tol ‖A‖ ‖r‖` for the residual `r`. A function that is not
    square needs an `x0`, for the number of unknowns. Derivatives need an `A` of full rank.
    """
    return _solve(_Method("lsqr", return_info), A, b, x0, max_iter, tol, atol)


def set_warning_handler(handler: WarningHandler | None) -> WarningHandler | None:
    """Has solves call `handler(message)` in place of a ConvergenceWarning, which None restores.

    Returns the handler before. If a handler raises, so does the call that ran the solve.
    """
    global _handler
    if handler is not None and not callable(handler):
        raise ArgumentError(f"set_warning_handler: expected a function or None, got {handler!r}")
    before, _handler = _handler, handler
    return before


def _warn(message: str) -> None:
    if _handler is not None:
        _handler(message)
        return
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ConvergenceWarning, stacklevel=level)


_handler: WarningHandler | None = None
_core.warn_through(_warn)


class _Method(NamedTuple):
    """All that is fixed about a solve before it meets its operands."""

    solver: str
    returns_info: bool
    preconditioner: Preconditioner = None
    restart: int = 1


def _checked(solver: str, preconditioner: Preconditioner) -> Preconditioner:
    if preconditioner is None:
        return "none"
    is_known = isinstance(preconditioner, str) and preconditioner in _PRECONDITIONERS
    if not is_known and not callable(preconditioner):
        names = ", ".join(map(repr, _PRECONDITIONERS))
        raise ArgumentError(
            f"{solver}: expected {names}, a function or None as the preconditioner, "
            f"got {preconditioner!r}"
        )
    return preconditioner


def _solve(method: _Method, a: Operator, b: ArrayLike, x0: ArrayLike | None, *limits: Any) -> Any:
    if not isinstance(a, CSR) and not callable(a):
        raise ArgumentError(
            f"{method.solver}: expected a CSR matrix or a function as A, got {type(a).__name__}"
        )
    for name, limit in zip(("max_iter", "tol", "atol"), limits, strict=True):
        is_missing = limit is None and name != "max_iter"
        if is_missing or (isinstance(limit, numbers.Real) and not float(limit) >= 0):
            raise ArgumentError(f"{method.solver}: expected {name} to be 0 or more, got {limit}")
    operands = [as_tensor(b), None if x0 is None else as_tensor(x0), *limits]
    if isinstance(a, CSR) and not callable(method.preconditioner):
        return _stage_or_run_cached(method, a, operands)
    arrays = (a if isinstance(a, CSR) else None, operands)
    return stage_or_run(lambda _: _stage(method, a, operands), arrays)


def _stage(method: _Method, a: Operator, operands: list[Any]) -> Any:
    trace = active_trace()
    assert trace is not None

    def traced(function: LinearFunction) -> Callable[[_core.Graph, _core.Value], _core.Value]:
        def call(body: _core.Graph, x: _core.Value) -> _core.Value:
            inner = trace.within(body)
            return inner.lift(inner.run(lambda: function(Value(x))))._node

        return call

    b = trace.lift(operands[0])
    x0, max_iter, tol, atol = (None if x is None else trace.lift(x)._node for x in operands[1:])
    preconditioner = method.preconditioner
    x, *info = _core.solve_iteratively(
        method.solver,
        trace.graph,
        a._lifted(trace) if isinstance(a, CSR) else traced(a),
        b._node,
        b._weak,
        x0,
        max_iter,
        tol,
        atol,
        traced(preconditioner) if callable(preconditioner) else preconditioner,
        method.restart,
        bool(method.returns_info),
    )
    return (Value(x), SolveInfo(*map(Value, info))) if info else Value(x)


_stage_or_run_cached = compile_on_demand(_stage, static_positions=(0,))
