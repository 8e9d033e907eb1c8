"""The gradient through a long solve of the Lorenz system, in f64."""

from functools import partial
from typing import Any

import numpy as np

from bench.libraries import run_adjoin, run_jax
from bench.workload import Case, Settings

_STEPS = 10**5
_TIME_STEP = 1e-4


def _gradient(grad: Any, scan: Any, library: Any, start: Any, rates: Any) -> Any:
    """Of the last state's squared length, in the first state and the three parameters."""

    def loss(start: Any, rates: Any) -> Any:
        sigma, rho, beta = rates[0], rates[1], rates[2]

        def slope(state: Any) -> Any:
            x, y, z = state[0], state[1], state[2]
            return library.stack([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])

        def runge_kutta(state: Any, _: None) -> tuple[Any, None]:
            k1 = slope(state)
            k2 = slope(state + _TIME_STEP / 2 * k1)
            k3 = slope(state + _TIME_STEP / 2 * k2)
            k4 = slope(state + _TIME_STEP * k3)
            return state + _TIME_STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

        return library.sum(scan(runge_kutta, start, None, _STEPS)[0] ** 2)

    return library.stack(grad(loss, (0, 1))(start, rates))


def _adjoin_gradient(aj: Any, start: Any, rates: Any) -> Any:
    return _gradient(aj.grad, aj.scan, aj, start, rates)


def _jax_gradient(jax: Any, start: Any, rates: Any) -> Any:
    return _gradient(jax.grad, jax.lax.scan, jax.numpy, start, rates)


def lorenz(_: Settings) -> Case:
    return Case(
        {"start": np.array([1.0, 1.0, 1.0]), "rates": np.array([10.0, 28.0, 8 / 3])},
        partial(run_adjoin, _adjoin_gradient),
        {"jax": partial(run_jax, _jax_gradient)},
        tolerance=1e-8,
    )
