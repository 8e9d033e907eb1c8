"""Control over how a Python function is differentiated."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import adjoin as aj
from adjoin import _core
from adjoin._arguments import Integers
from adjoin._errors import ArgumentError
from adjoin._flat import Flattened, Nodes, Tree, pair, positions_of, replaced, within
from adjoin._trace import Trace, active_trace, name_of


def checkpoint(
    function: Callable[..., Any], *, static_argnums: Integers = ()
) -> Callable[..., Any]:
    """`function`, whose intermediate values reverse mode computes again instead of keeping them.

    The arguments at `static_argnums` are passed as they are, and need not be arrays.
    """

    @functools.wraps(function, updated=())
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        outer = active_trace(_core.flatten((args, kwargs))[0])
        if outer is None:
            return function(*args, **kwargs)
        statics = positions_of("checkpoint", static_argnums, len(args))
        positions = [at for at in range(len(args)) if at not in statics]
        point = Tree.of(outer, ([args[at] for at in positions], kwargs))
        flat = Flattened(
            lambda tree: function(*replaced(args, positions, tree[0]), **tree[1]), point
        )
        nodes = outer.run(lambda: _core.checkpoint(flat)(point.arguments(outer)))
        return flat.result.rebuild(nodes)

    return recomputed


class _Call(NamedTuple):
    """A call of a custom function, with its arguments told apart."""

    args: tuple[Any, ...]
    #: Of the arguments that are differentiated, which `point` holds.
    positions: list[int]
    point: Tree
    flat: Flattened

    @property
    def statics(self) -> list[Any]:
        return [arg for at, arg in enumerate(self.args) if at not in self.positions]

    def is_like(self, other: _Call) -> bool:
        """Whether one rule serves both."""
        return self._signature() == other._signature() and all(
            a is b or (type(a) is type(b) and type(a) in (int, float, str) and a == b)
            for a, b in zip(self.statics, other.statics, strict=True)
        )

    def _signature(self) -> Any:
        types = [(value.shape, value.dtype, value._weak) for value in self.point.values]
        return len(self.args), self.point.structure.paths(), types


#: The calls whose rules are being traced. A rule that calls its own function must call the same
#: function of the extension, which then does not trace the rule again.
_open_calls: ContextVar[tuple[tuple[_Custom, _Call, _core.Flat], ...]] = ContextVar(
    "open_calls", default=()
)


class _Custom:
    def __init__(self, function: Callable[..., Any], nondiff_argnums: Integers = ()) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._nondiff_argnums = nondiff_argnums

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        outer = active_trace(_core.flatten((args, kwargs))[0])
        if outer is None:
            return self._function(*args, **kwargs)
        call = self._call_with(outer, self._positional(args, kwargs))
        for custom, earlier, transformed in _open_calls.get():
            if custom is self and earlier.is_like(call):
                return self._run(outer, transformed, earlier.flat, call.point)
        transformed = self._transform(call)
        token = _open_calls.set((*_open_calls.get(), (self, call, transformed)))
        try:
            return self._run(outer, transformed, call.flat, call.point)
        finally:
            _open_calls.reset(token)

    def _transform(self, call: _Call) -> _core.Flat:
        raise NotImplementedError

    @property
    def _label(self) -> str:
        return f"{type(self).__name__} of {name_of(self._function)}"

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Rules take every argument by position, those with defaults too."""
        import inspect

        try:
            signature = inspect.signature(self._function)
        except ValueError:
            bound_args, left = args, kwargs
        else:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            bound_args, left = bound.args, {key: None for key in bound.kwargs if key in kwargs}
        if left:
            raise ArgumentError(f"{self._label}: a rule cannot take {list(left)} by position")
        return bound_args

    def _call_with(self, outer: Trace, args: tuple[Any, ...]) -> _Call:
        statics = positions_of(self._label, self._nondiff_argnums, len(args))
        positions = [at for at in range(len(args)) if at not in statics]
        point = Tree.of(outer, tuple(args[at] for at in positions))
        flat = Flattened(lambda tree: self._function(*replaced(args, positions, tree)), point)
        return _Call(args, positions, point, flat)

    @staticmethod
    def _run(outer: Trace, transformed: _core.Flat, flat: Flattened, point: Tree) -> Any:
        nodes = outer.run(lambda: transformed(point.arguments(outer)))
        return flat.result.rebuild(nodes)


class custom_jvp(_Custom):  # noqa: N801
    """A decorator that lets a function have a derivative of your own, in both modes.

    Give the rule with `defjvp` or `defjvps`. The arguments at `nondiff_argnums` are passed as they
    are, and need not be arrays.
    """

    _rule: Callable[..., Any] | None = None

    def defjvp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Sets `rule(*nondiff, primals, tangents)`, which returns `(value, tangent)`.

        The tangent must be linear in `tangents`. The rule may call the function itself.
        """
        self._rule = rule
        return rule

    def defjvps(self, *rules: Callable[..., Any] | None) -> None:
        """Sets a `rule(tangent, value, *primals)` for each argument: its share of the tangent.

        None stands for a share of zero.
        """

        def summed(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
            if len(rules) != len(primals):
                raise ArgumentError(
                    f"{self._label}: expected {len(primals)} rules, got {len(rules)}"
                )
            value = self(*primals)
            leaves, structure = _core.flatten(value)
            pairs = zip(rules, tangents, strict=True)
            shares = [_core.flatten(rule(dx, value, *primals))[0] for rule, dx in pairs if rule]
            totals = [functools.reduce(aj.add, parts) for parts in zip(*shares, strict=True)]
            return value, structure.build(totals or [aj.zeros_like(leaf) for leaf in leaves])

        if self._nondiff_argnums != ():
            raise ArgumentError(f"{self._label}: with nondiff_argnums, use defjvp")
        self.defjvp(summed)

    def _transform(self, call: _Call) -> _core.Flat:
        if (rule := self._rule) is None:
            raise ArgumentError(f"{self._label}: it has no rule yet; call defjvp")

        def apply(inner: Trace, nodes: Nodes) -> Nodes:
            primals, tangents = (
                call.point.rebuild(nodes),
                call.point.rebuild(nodes[len(nodes) // 2 :]),
            )
            both = pair(self._label, rule(*call.statics, primals, tangents), "the rule")
            return [node for x in both for node in call.flat.result.match(self._label, inner, x)]

        return _core.custom_jvp(call.flat, _traced(apply))


class custom_vjp(_Custom):  # noqa: N801
    """A decorator that lets a function have a derivative of your own, for reverse mode only.

    Give the rule with `defvjp`. The arguments at `nondiff_argnums` are passed as they are, and need
    not be arrays.
    """

    _rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """Sets `forward(*args)`, which returns `(value, residuals)`, and `backward`.

        `backward(*nondiff, residuals, cotangent)` returns a tuple with a cotangent for each other
        argument, where None stands for zeros.
        """
        self._rules = forward, backward

    def _transform(self, call: _Call) -> _core.Flat:
        if self._rules is None:
            raise ArgumentError(f"{self._label}: it has no rule yet; call defvjp")
        forward, backward = self._rules
        residuals: Tree

        def apply_forward(inner: Trace, nodes: Nodes) -> Nodes:
            nonlocal residuals
            args = replaced(call.args, call.positions, call.point.rebuild(nodes))
            value, kept = pair(self._label, forward(*args), "the forward rule")
            residuals = Tree.of(inner, kept)
            return call.flat.result.match(self._label, inner, value) + residuals.nodes

        def apply_backward(inner: Trace, nodes: Nodes) -> Nodes:
            cotangent = call.flat.result.rebuild(nodes[len(residuals.values) :])
            shares = backward(*call.statics, residuals.rebuild(nodes), cotangent)
            if not isinstance(shares, tuple | list) or len(shares) != len(call.positions):
                raise ArgumentError(
                    f"{self._label}: the backward rule must return a tuple of {len(call.positions)}"
                )
            matched = call.point.match(self._label, inner, shares, none_is_zero=True)
            return matched or call.point.arguments(inner)

        return _core.custom_vjp(call.flat, _traced(apply_forward), _traced(apply_backward))


def _traced(function: Callable[[Trace, Nodes], Nodes]) -> _core.Flat:
    return lambda nodes: within(nodes, lambda inner: function(inner, nodes))
