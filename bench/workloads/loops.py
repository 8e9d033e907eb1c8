"""The gradient through a long solve of the Lorenz system, in f64."""

from functools import partial
from typing import Any

import numpy as np

from bench.libraries import run_adjoin, run_jax
from bench.workload import Case, Settings

_STEPS = 10**5
_TIME_STEP = 1e-4


State = tuple[Any, ...]


def _moved(state: State, time: float, slope: State) -> State:
    return tuple(value + time * rate for value, rate in zip(state, slope, strict=True))


def _gradient(grad: Any, scan: Any, library: Any, start: Any, rates: Any) -> Any:
    """Of the last state's squared length, in the first state and the three parameters."""

    def loss(start: Any, rates: Any) -> Any:
        sigma, rho, beta = rates[0], rates[1], rates[2]

        def slope(state: State) -> State:
            x, y, z = state
            return sigma * (y - x), x * (rho - z) - y, x * y - beta * z

        def runge_kutta(state: State, _: None) -> tuple[State, None]:
            k1 = slope(state)
            k2 = slope(_moved(state, _TIME_STEP / 2, k1))
            k3 = slope(_moved(state, _TIME_STEP / 2, k2))
            k4 = slope(_moved(state, _TIME_STEP, k3))
            total = tuple(a + 2 * b + 2 * c + d for a, b, c, d in zip(k1, k2, k3, k4, strict=True))
            return _moved(state, _TIME_STEP / 6, total), None

        x, y, z = scan(runge_kutta, (start[0], start[1], start[2]), None, _STEPS)[0]
        return x * x + y * y + z * z

    return library.stack(grad(loss, (0, 1))(start, rates))


def _adjoin_gradient(aj: Any, start: Any, rates: Any) -> Any:
    return _gradient(aj.grad, aj.scan, aj, start, rates)


def _jax_gradient(jax: Any, start: Any, rates: Any) -> Any:
    """JAX is tens of times slower unless the state is scalars and the step a checkpoint."""

    def scan(step: Any, *arguments: Any) -> Any:
        return jax.lax.scan(jax.checkpoint(step), *arguments)

    return _gradient(jax.grad, scan, jax.numpy, start, rates)


def lorenz(_: Settings) -> Case:
    return Case(
        {"start": np.array([1.0, 1.0, 1.0]), "rates": np.array([10.0, 28.0, 8 / 3])},
        partial(run_adjoin, _adjoin_gradient),
        {"jax": partial(run_jax, _jax_gradient)},
        tolerance=1e-8,
    )
