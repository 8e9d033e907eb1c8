"""Recovers the conductivity of a square plate from noisy measurements of its potential.

The loss holds a Poisson solve for each of several current sources. Each step of Newton's method
factorises the matrix once, and every Hessian-vector product of that step reuses the factors.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

import adjoin as aj

Field = NDArray[np.float64]

NOISE = 1e-4
SMOOTHING = 1e-5


def true_field(side: int) -> Field:
    """The logarithm of the conductivity in each cell: one spot conducts well, and one badly."""
    y, x = (np.mgrid[:side, :side] + 0.5) / side
    good = np.exp(-((x - 0.32) ** 2 + (y - 0.35) ** 2) / 0.025)
    bad = np.exp(-((x - 0.68) ** 2 + (y - 0.66) ** 2) / 0.02)
    return np.asarray(good - 0.8 * bad)


def poisson_matrix(field: Any) -> aj.sparse.CSR:
    """Finite volumes for -div(exp(field) grad u), with u = 0 around the plate."""
    cells = np.arange(field.size).reshape(field.shape)
    one = np.r_[cells[:, :-1].ravel(), cells[:-1].ravel()]
    other = np.r_[cells[:, 1:].ravel(), cells[1:].ravel()]
    rim = np.r_[cells[0], cells[-1], cells[:, 0], cells[:, -1]]
    resistance = aj.exp(-aj.reshape(field, (-1,)))
    link = 2 / (resistance[one] + resistance[other])
    return aj.sparse.CSR.from_triplets(
        aj.concat([link, link, -link, -link, 2 / resistance[rim]]),
        np.r_[one, other, one, other, rim],
        np.r_[one, other, other, one, rim],
        (field.size, field.size),
    )


def measure(field: Any) -> Any:
    """The potential in every other cell, for a unit current into each of 16 cells in turn."""
    side = field.shape[0]
    places = (2 * np.arange(4) + 1) * side // 8
    currents = np.zeros((side * side, 16))
    currents[np.add.outer(places * side, places).ravel(), np.arange(16)] = 1
    potentials = aj.sparse.solve(poisson_matrix(field), currents)
    return aj.reshape(potentials, (side, side, 16))[::2, ::2]


def newton_step(loss: Callable[[Any], Any], unknowns: Any) -> tuple[Any, Any]:
    """A direction of descent, and the loss's slope along it."""
    gradient, times_hessian = aj.linearize(aj.grad(loss), unknowns)
    direction, _ = aj.sparse.cg(times_hessian, -gradient, max_iter=50, tol=0.02, return_info=True)
    # Where the first curvature that it meets is not positive, cg has not moved at all.
    direction = aj.where(aj.any(direction != 0), direction, -gradient)
    return direction, aj.vecdot(gradient, direction)


def recover(side: int, steps: int, device: str) -> tuple[Field, Field]:
    """The true field, and the one that is found from its measurements."""
    truth = true_field(side)
    exact = np.asarray(aj.jit(measure, device=device)(truth))
    measured = exact + NOISE * np.random.default_rng(0).standard_normal(exact.shape)

    def loss(unknowns: Any) -> Any:
        field = aj.reshape(unknowns, truth.shape)
        roughness = aj.sum(aj.diff(field, axis=0) ** 2) + aj.sum(aj.diff(field, axis=1) ** 2)
        return aj.sum((measure(field) - measured) ** 2) + SMOOTHING * roughness

    evaluate = aj.jit(loss, device=device)
    propose = aj.jit(lambda unknowns: newton_step(loss, unknowns), device=device)
    unknowns = np.zeros(truth.size)
    for step in range(steps):
        value = float(evaluate(unknowns))
        print(f"step {step:2}: loss = {value:.4e}")
        direction, slope = map(np.asarray, propose(unknowns))
        if -slope < 1e-6 * value:
            break
        # Armijo's rule: halve the step until it gives a part of the decrease that it promises.
        size = 1 / max(1, np.abs(direction).max())
        while float(evaluate(unknowns + size * direction)) > value + 1e-4 * size * slope:
            size /= 2
        unknowns = unknowns + size * direction
    return truth, unknowns.reshape(truth.shape)


def plot(truth: Field, found: Field, path: Path) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, title, field in zip(panels, ("True", "Recovered"), (truth, found), strict=True):
        image = axes.imshow(field, cmap="RdBu_r", vmin=-1, vmax=1, extent=(0, 1, 1, 0))
        axes.set_title(title)
    figure.colorbar(image, ax=panels, label="log conductivity")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=48, help="the cells along each edge")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--output", type=Path, default=Path("conductivity.png"))
    arguments = parser.parse_args()
    truth, found = recover(arguments.side, arguments.steps, arguments.device)
    plot(truth, found, arguments.output)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    print(f"relative error {error:.3f}; the plot is in {arguments.output}")


if __name__ == "__main__":
    main()
