"""Mamba's selective scan, alone and with the gradients of its five inputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench.libraries import run_adjoin, run_jax, run_torch
from bench.workload import Case, Settings

_LENGTH, _CHANNELS, _STATE = 2048, 1536, 16

Scan = Callable[..., Any]
"""Takes a library's module, then x, delta, a, b and c, and gives y."""


def _adjoin_scan(aj: Any, *inputs: Any) -> Any:
    return aj.nn.selective_scan(*inputs)


def _step(library: Any, a: Any, state: Any, at: Any) -> tuple[Any, Any]:
    """The state is [batch, state, channels], so that vectors run along the channels."""
    x, delta, b, c = at
    state = library.exp(delta[:, None] * a) * state + (delta * x)[:, None] * b[..., None]
    return state, (state * c[..., None]).sum(1)


def _step_in_products(library: Any, a: Any, state: Any, at: Any) -> tuple[Any, Any]:
    """The same. On the CPU, JAX runs products and their transposes several times faster than
    broadcasts and sums, unless the loop is unrolled."""
    x, delta, b, c = at
    decay = library.exp(library.einsum("bc,nc->bnc", delta, a))
    state = decay * state + library.einsum("bc,bn->bnc", delta * x, b)
    return state, library.einsum("bnc,bn->bc", state, c)


def _jax_loop(jax: Any, x: Any, delta: Any, a: Any, b: Any, c: Any, *, unroll: int) -> Any:
    form = _step_in_products if jax.default_backend() == "cpu" and unroll == 1 else _step
    step = jax.checkpoint(partial(form, jax.numpy, a.T), prevent_cse=False)
    state = jax.numpy.zeros((len(x), *a.T.shape))
    by_step = [each.swapaxes(0, 1) for each in (x, delta, b, c)]
    return jax.lax.scan(step, state, by_step, unroll=unroll)[1].swapaxes(0, 1)


def _jax_associative(jax: Any, x: Any, delta: Any, a: Any, b: Any, c: Any) -> Any:
    def combine(earlier: Any, later: Any) -> tuple[Any, Any]:
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    steps = jax.numpy.exp(delta[..., None] * a), (delta * x)[..., None] * b[:, :, None]
    return (jax.lax.associative_scan(combine, steps, axis=1)[1] * c[:, :, None]).sum(-1)


def _torch_loop(torch: Any, x: Any, delta: Any, a: Any, b: Any, c: Any) -> Any:
    a = a.T.contiguous()
    state, ys = x.new_zeros((len(x), *a.shape)), []
    for at in zip(*(each.unbind(1) for each in (x, delta, b, c)), strict=True):
        state, y = _step(torch, a, state, at)
        ys.append(y)
    return torch.stack(ys, 1)


def _with_gradients(scan: Scan, library: Any, cotangent: Any, *inputs: Any) -> tuple[Any, ...]:
    vjp = library.func.vjp if library.__name__ == "torch" else library.vjp
    y, pull_back = vjp(partial(scan, library), *inputs)
    return y, *pull_back(cotangent)


def _case(settings: Settings, *, with_gradients: bool) -> Case:
    rng = np.random.default_rng(0)
    batch = 1 if settings.device == "cpu" else 8
    steps, shared = (batch, _LENGTH, _CHANNELS), (batch, _LENGTH, _STATE)
    normal = partial(rng.standard_normal, dtype=np.float32)
    # The ranges of delta and a are those that Mamba starts its training with.
    inputs: dict[str, Any] = {"cotangent": normal(steps)} if with_gradients else {}
    inputs |= {
        "x": normal(steps),
        "delta": np.float32(0.001) * 100 ** rng.random(steps, np.float32),
        "a": -1 - (_STATE - 1) * rng.random((_CHANNELS, _STATE), np.float32),
        "b": normal(shared),
        "c": normal(shared),
    }

    def timed(scan: Scan) -> Scan:
        return partial(_with_gradients, scan) if with_gradients else scan

    peers = {
        "jax": partial(run_jax, timed(partial(_jax_loop, unroll=1))),
        "jax-unrolled": partial(run_jax, timed(partial(_jax_loop, unroll=16))),
        "torch": partial(run_torch, timed(_torch_loop)),
    }
    # On the CPU this form is several times slower than the loop, and takes seconds.
    if settings.device != "cpu":
        peers["jax-associative"] = partial(run_jax, timed(_jax_associative))
    return Case(inputs, partial(run_adjoin, timed(_adjoin_scan)), peers)


def forward(settings: Settings) -> Case:
    return _case(settings, with_gradients=False)


def gradient(settings: Settings) -> Case:
    return _case(settings, with_gradients=True)
