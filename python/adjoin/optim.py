"""Optimisers as graph operations, so that a whole training step is one program.

Names and formulas are Optax's. Parameters, gradients and updates are trees of one structure.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import adjoin as aj
from adjoin import _core
from adjoin._apply import Operation, apply
from adjoin._arguments import integer
from adjoin._errors import ArgumentError
from adjoin._jit import compile_on_demand
from adjoin._tensor import ArrayLike, Tensor
from adjoin._trace import active_trace
from adjoin._value import Value

__all__ = [
    "LossScaleState",
    "Optimizer",
    "Schedule",
    "State",
    "adam",
    "adamw",
    "apply_updates",
    "chain",
    "clip",
    "clip_by_global_norm",
    "cosine_decay_schedule",
    "exponential_decay",
    "global_norm",
    "linear_schedule",
    "lion",
    "loss_scaled",
    "muon",
    "scale_loss",
    "sgd",
    "warmup_cosine_decay_schedule",
]

#: A learning rate, as a function of the number of steps taken so far.
Schedule: TypeAlias = Callable[[Any], Any]
_Rate: TypeAlias = "ArrayLike | Schedule"


class Optimizer(NamedTuple):
    """A pair of pure functions. Any such pair can join a `chain`."""

    #: `init(params)` gives the state before the first step.
    init: Callable[[Any], Any]
    #: `update(gradients, state, params=None)` gives the updates and the next state. Only weight
    #: decay needs `params`.
    update: Callable[..., tuple[Any, Any]]


class State(NamedTuple):
    """What one optimiser carries from step to step."""

    #: The steps taken so far.
    step: Any
    #: Trees like the parameters, in f32, or in f64 for an f64 parameter.
    moments: tuple[Any, ...]


class LossScaleState(NamedTuple):
    """What `loss_scaled` carries from step to step."""

    #: What `scale_loss` multiplies by.
    scale: Any
    #: The finite steps since the scale last changed.
    finite_steps: Any
    #: The steps skipped so far.
    skipped_steps: Any
    #: The state of the inner optimiser.
    inner: Any


def _nodes(tree: Any) -> tuple[list[_core.Value], _core.Structure]:
    leaves, structure = _core.flatten(tree)
    return [leaf._node for leaf in leaves], structure


def _nodes_like(name: str, structure: _core.Structure, tree: Any) -> list[_core.Value]:
    """The leaves of `tree` in the order of `structure`. Dicts may list their keys in any order."""
    nodes, own = _nodes(tree)
    by_path = dict(zip(own.paths(), nodes, strict=True))
    paths = structure.paths()
    if strays := set(paths).symmetric_difference(by_path):
        raise ArgumentError(
            f"{name}: expected trees of one structure, but only one has {min(strays, key=repr)}"
        )
    return [by_path[path] for path in paths]


def _tree(structure: _core.Structure, nodes: Sequence[_core.Value]) -> Any:
    return structure.build([Value(node) for node in nodes])


def _state(structure: _core.Structure, nodes: Sequence[_core.Value]) -> State:
    count = len(structure.paths())
    moments = [_tree(structure, nodes[at : at + count]) for at in range(1, len(nodes), count)]
    return State(Value(nodes[0]), tuple(moments))


def _optimizer(make: Callable[[_core.Value | None], _core.Optimizer], rate: _Rate) -> Optimizer:
    """`make` takes the learning rate of the step being traced."""
    without_rate = make(None)

    def init(params: Any) -> State:
        nodes, structure = _nodes(params)
        return _state(structure, without_rate.init(nodes))

    def update(gradients: Any, state: State, params: Any = None) -> tuple[Any, State]:
        if not isinstance(state, State):
            raise ArgumentError(f"update: expected the state from init, got {type(state).__name__}")
        nodes, structure = _nodes(gradients)
        carried = [state.step._node]
        for moment in state.moments:
            carried += _nodes_like("update", structure, moment)
        current = [] if params is None else _nodes_like("update", structure, params)
        trace = active_trace()
        assert trace is not None
        count: Tensor = trace.lift(state.step)
        # A rate is as wide as its count, and some devices have no f64.
        if all(node.dtype != "f64" for node in nodes):
            count = aj.minimum(count, 2**31 - 1).astype("int32")
        now = trace.lift(rate(count) if callable(rate) else rate)
        updates, following = make(now._node).update(nodes, carried, current)
        return _tree(structure, updates), _state(structure, following)

    return Optimizer(compile_on_demand(init), compile_on_demand(update))


@compile_on_demand
def _apply_updates(params: Any, updates: Any) -> Any:
    nodes, structure = _nodes(params)
    changes = _nodes_like("apply_updates", structure, updates)
    return _tree(structure, _core.apply_updates(nodes, changes))


def apply_updates(params: Any, updates: Any) -> Any:
    """Each parameter plus its update, in the parameter's dtype."""
    return _apply_updates(params, updates)


def chain(*optimizers: Optimizer) -> Optimizer:
    """Each optimiser takes the updates of the one before it as its gradients."""

    def init(params: Any) -> tuple[Any, ...]:
        return tuple(optimizer.init(params) for optimizer in optimizers)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, tuple[Any, ...]]:
        if len(state) != len(optimizers):
            raise ArgumentError(f"update: expected {len(optimizers)} states, got {len(state)}")
        following = []
        for optimizer, own in zip(optimizers, state, strict=True):
            gradients, after = optimizer.update(gradients, own, params)
            following.append(after)
        return gradients, tuple(following)

    return Optimizer(init, update)


def loss_scaled(
    inner: Optimizer,
    *,
    initial_scale: float = 65536.0,
    factor: float = 2.0,
    growth_interval: int = 2000,
) -> Optimizer:
    """`inner`, for the gradients of `scale_loss(loss, state)`, which it divides by the scale.

    A step with an infinite or NaN gradient is skipped, and divides the scale by `factor`.
    `growth_interval` finite steps in a row multiply it by `factor`.
    """
    scaler = _core.loss_scale(float(initial_scale), float(factor), integer(growth_interval))

    def init(params: Any) -> LossScaleState:
        scale, finite_steps, skipped_steps, _ = map(Value, scaler.init(_nodes(params)[0]))
        return LossScaleState(scale, finite_steps, skipped_steps, inner.init(params))

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, LossScaleState]:
        _require_scale("update", state)
        nodes, structure = _nodes(gradients)
        # The scaler's own inner optimiser does nothing but count.
        unscaled, after = scaler.update(nodes, _nodes([*state[:3], state.finite_steps])[0])
        scale, finite_steps, skipped_steps, _ = map(Value, after)
        is_finite = skipped_steps == state.skipped_steps

        updates, following = inner.update(_tree(structure, unscaled), state.inner, params)
        leaves, structure = _core.flatten(updates)
        updates = structure.build([aj.where(is_finite, leaf, 0) for leaf in leaves])
        leaves, structure = _core.flatten(following)
        pairs = zip(leaves, _nodes_like("update", structure, state.inner), strict=True)
        following = structure.build([aj.where(is_finite, new, Value(old)) for new, old in pairs])
        return updates, LossScaleState(scale, finite_steps, skipped_steps, following)

    return Optimizer(compile_on_demand(init), compile_on_demand(update))


def scale_loss(loss: ArrayLike, state: LossScaleState) -> Tensor:
    """`loss` times the scale in the state of a `loss_scaled` optimiser. A half becomes f32."""
    _require_scale("scale_loss", state)
    return aj.multiply(loss, state.scale)


def _require_scale(name: str, state: object) -> None:
    if not isinstance(state, LossScaleState):
        raise ArgumentError(
            f"{name}: expected the state of a loss_scaled optimiser, got {type(state).__name__}"
        )


def clip(max_delta: float) -> Optimizer:
    """Limits each element to [-max_delta, max_delta]."""
    return _optimizer(lambda _: _core.clip_gradients(float(max_delta)), 1.0)


def clip_by_global_norm(max_norm: float) -> Optimizer:
    """Scales all gradients by one factor, so that their `global_norm` is at most `max_norm`."""
    return _optimizer(lambda _: _core.clip_by_global_norm(float(max_norm)), 1.0)


@compile_on_demand
def _global_norm(tree: Any) -> Value:
    return Value(_core.global_norm(_nodes(tree)[0]))


def global_norm(tree: Any) -> Tensor:
    """The Euclidean norm of all the elements of a tree together."""
    norm: Tensor = _global_norm(tree)
    return norm


def sgd(learning_rate: _Rate, momentum: float | None = None, nesterov: bool = False) -> Optimizer:
    """Gradient descent. Here and below, `learning_rate` is a scalar or a schedule."""
    options = (float(momentum or 0), bool(nesterov))
    return _optimizer(lambda rate: _core.sgd(rate, *options), learning_rate)


def adam(learning_rate: _Rate, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> Optimizer:
    """Follows the mean gradient over its root mean square, which decay by `b1` and `b2`."""
    options = (float(b1), float(b2), float(eps))
    return _optimizer(lambda rate: _core.adam(rate, *options), learning_rate)


def adamw(
    learning_rate: _Rate,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    *,
    weight_decay: float = 1e-4,
) -> Optimizer:
    """Adam, where each step also takes `learning_rate * weight_decay` of every parameter away."""
    options = (float(b1), float(b2), float(eps), float(weight_decay))
    return _optimizer(lambda rate: _core.adamw(rate, *options), learning_rate)


def lion(
    learning_rate: _Rate, b1: float = 0.9, b2: float = 0.99, *, weight_decay: float = 1e-3
) -> Optimizer:
    """Follows the sign of a blend of the momentum and the gradient."""
    options = (float(b1), float(b2), float(weight_decay))
    return _optimizer(lambda rate: _core.lion(rate, *options), learning_rate)


def muon(
    learning_rate: _Rate,
    *,
    beta: float = 0.95,
    nesterov: bool = True,
    ns_steps: int = 5,
    weight_decay: float = 0.0,
    adam_b1: float = 0.9,
    adam_b2: float = 0.999,
    eps: float = 1e-8,
) -> Optimizer:
    """Orthogonalises the momentum of each matrix by `ns_steps` Newton-Schulz iterations.

    A matrix is [inputs, outputs], and its update is scaled by sqrt(max(1, outputs / inputs)).
    Parameters of any other rank follow Adam.
    """
    options = (float(beta), bool(nesterov), integer(ns_steps), float(weight_decay))
    others = (float(adam_b1), float(adam_b2), float(eps))
    return _optimizer(lambda rate: _core.muon(rate, *options, *others), learning_rate)


def _schedule(schedule: _core.Schedule) -> Schedule:
    operation = Operation(schedule, strong=True)
    return lambda count: apply(operation, count)


def linear_schedule(init_value: float, end_value: float, transition_steps: int) -> Schedule:
    """From `init_value` to `end_value` in `transition_steps` steps, and then constant."""
    steps = integer(transition_steps)
    return _schedule(_core.linear_schedule(float(init_value), float(end_value), steps))


def exponential_decay(init_value: float, transition_steps: int, decay_rate: float) -> Schedule:
    """init_value * decay_rate ** (count / transition_steps)."""
    steps = integer(transition_steps)
    return _schedule(_core.exponential_decay(float(init_value), steps, float(decay_rate)))


def cosine_decay_schedule(init_value: float, decay_steps: int, alpha: float = 0.0) -> Schedule:
    """Half a cosine from `init_value` to `alpha * init_value`, and then constant."""
    steps = integer(decay_steps)
    return _schedule(_core.cosine_decay_schedule(float(init_value), steps, float(alpha)))


def warmup_cosine_decay_schedule(
    init_value: float,
    peak_value: float,
    warmup_steps: int,
    decay_steps: int,
    end_value: float = 0.0,
) -> Schedule:
    """Linear to `peak_value`, then half a cosine to `end_value`. `decay_steps` counts both."""
    ends = (float(init_value), float(peak_value))
    steps = (integer(warmup_steps), integer(decay_steps))
    return _schedule(_core.warmup_cosine_decay_schedule(*ends, *steps, float(end_value)))
