"""Hessian-vector products of Rosenbrock's function, in f64."""

from functools import partial
from typing import Any

import numpy as np

from bench.libraries import run_adjoin, run_jax, torch_peers
from bench.workload import Case, Settings


def _rosenbrock(library: Any, x: Any) -> Any:
    return library.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def _adjoin_hvp(aj: Any, x: Any, v: Any) -> Any:
    return aj.hvp(partial(_rosenbrock, aj), x, v)


def _jax_hvp(jax: Any, x: Any, v: Any) -> Any:
    return jax.jvp(jax.grad(partial(_rosenbrock, jax.numpy)), (x,), (v,))[1]


def _torch_hvp(torch: Any, x: Any, v: Any) -> Any:
    return torch.func.jvp(torch.func.grad(lambda x: _rosenbrock(torch, x)), (x,), (v,))[1]


def _case(size: int) -> Case:
    rng = np.random.default_rng(0)
    return Case(
        {"x": rng.standard_normal(size), "v": rng.standard_normal(size)},
        partial(run_adjoin, _adjoin_hvp),
        {"jax": partial(run_jax, _jax_hvp), **torch_peers(_torch_hvp)},
        tolerance=1e-12,
    )


def hvp(settings: Settings) -> Case:
    return _case(10**6 if settings.device == "cpu" else 2**24)


def call(_: Settings) -> Case:
    """So little work that the time is that of making a call."""
    return _case(10)
