"""Fits the rates of a predator-prey model to noisy observations, by differentiating its solver.

The solver is a `scan`, and each Gauss-Newton step takes its Jacobian in forward mode.
"""

import argparse

import numpy as np
from numpy.typing import NDArray

import adjoin as aj

TRUE_RATES = np.array([1.5, 1.0, 3.0, 1.0])
FIRST_GUESS = np.array([1.3, 0.8, 2.7, 1.2])
START = np.array([1.0, 1.0])
OBSERVATIONS = 50
STEPS_PER_OBSERVATION = 5
TIME_STEP = 0.02


def log_populations(rates: aj.Tensor) -> aj.Tensor:
    """The Lotka-Volterra equations, solved by the classic Runge-Kutta method."""

    def slope(state: aj.Tensor) -> aj.Tensor:
        prey, predators = state[0], state[1]
        return state * aj.stack([rates[0] - rates[1] * predators, rates[3] * prey - rates[2]])

    def step(_: aj.Tensor, state: aj.Tensor) -> aj.Tensor:
        k1 = slope(state)
        k2 = slope(state + TIME_STEP / 2 * k1)
        k3 = slope(state + TIME_STEP / 2 * k2)
        k4 = slope(state + TIME_STEP * k3)
        return state + TIME_STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def observe(state: aj.Tensor, _: None) -> tuple[aj.Tensor, aj.Tensor]:
        state = aj.fori_loop(0, STEPS_PER_OBSERVATION, step, state)
        return state, aj.log(state)

    return aj.reshape(aj.scan(observe, START, length=OBSERVATIONS)[1], (-1,))


def fit(device: str, iterations: int) -> NDArray[np.float64]:
    solve = aj.jit(lambda r: (log_populations(r), aj.jacfwd(log_populations)(r)), device=device)

    def linearized(rates: NDArray[np.float64]) -> list[NDArray[np.float64]]:
        return [np.asarray(aj.device_put(result, "cpu")) for result in solve(rates)]

    noise = np.random.default_rng(0).normal(0, 0.02, 2 * OBSERVATIONS)
    observed = linearized(TRUE_RATES)[0] + noise
    rates = FIRST_GUESS
    for iteration in range(iterations):
        predicted, jacobian = linearized(rates)
        print(f"{iteration:3}  error {np.std(observed - predicted):.4f}  rates {rates.round(3)}")
        rates = rates + np.linalg.lstsq(jacobian, observed - predicted)[0]
    return rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    print("fitted", fit(parser.parse_args().device, 8).round(3), "true", TRUE_RATES)
