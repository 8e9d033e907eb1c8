"""Minimises Rosenbrock's function by Newton's method, with no Hessian: conjugate gradients need
only its products with vectors."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import adjoin as aj

Vector = NDArray[np.float64]


def rosenbrock(x: Any) -> aj.Tensor:
    return aj.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def newton_direction(times_hessian: Callable[[Vector], Any], gradient: Vector) -> Vector:
    """Solves H d = -gradient roughly, and stops early where the curvature is not positive."""
    size = np.linalg.norm(gradient)
    direction = np.zeros_like(gradient)
    residual = search = -gradient
    for iteration in range(2 * len(gradient)):
        product = np.asarray(times_hessian(search))
        if (curvature := search @ product) <= 0:
            return direction if iteration else -gradient
        squared = residual @ residual
        direction += squared / curvature * search
        residual = residual - squared / curvature * product
        if np.linalg.norm(residual) < min(0.5, math.sqrt(size)) * size:
            break
        search = residual + (residual @ residual) / squared * search
    return direction


def minimize(function: Callable[[Any], aj.Tensor], x: Vector, device: str) -> Vector:
    evaluate = aj.jit(aj.value_and_grad(function), device=device)
    hvp = aj.jit(partial(aj.hvp, function), device=device)
    for step in range(1000):
        value, gradient = map(np.asarray, evaluate(x))
        is_done = np.linalg.norm(gradient) < 1e-8
        if step % 10 == 0 or is_done:
            print(f"step {step:3}: f = {value:.3e}, |gradient| = {np.linalg.norm(gradient):.3e}")
        if is_done:
            break
        direction = newton_direction(partial(hvp, x), gradient)
        # Armijo's rule: halve the step until it gives a part of the decrease that it promises.
        while float(evaluate(x + direction)[0]) > value + 1e-4 * (gradient @ direction):
            direction /= 2
        x = x + direction
    return x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=50)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    x = minimize(rosenbrock, np.zeros(arguments.size), arguments.device)
    print(f"distance from the minimum, which is all ones: {np.linalg.norm(x - 1):.1e}")


if __name__ == "__main__":
    main()
