"""A batch of Fourier transforms, in complex64."""

from functools import partial
from typing import Any

import numpy as np

from bench.libraries import keep_freed_memory, run_adjoin, run_jax, run_torch
from bench.workload import Arrays, Case, Contender, Runner, Settings


def _transform(library: Any, z: Any) -> Any:
    return library.fft.fft(z)


def _jax_transform(jax: Any, z: Any) -> Any:
    return jax.numpy.fft.fft(z)


def _run_scipy(settings: Settings, inputs: Arrays) -> Runner:
    import scipy.fft

    keep_freed_memory()
    return Runner(lambda: scipy.fft.fft(inputs["z"], workers=settings.threads), lambda y: [y])


def fft(settings: Settings) -> Case:
    shape = (256 if settings.device == "cpu" else 16384, 2 * 1024)
    z = np.random.default_rng(0).standard_normal(shape, np.float32).view(np.complex64)
    peers: dict[str, Contender] = {
        "jax": partial(run_jax, _jax_transform),
        "torch": partial(run_torch, _transform),
    }
    if settings.device == "cpu":
        peers["scipy"] = _run_scipy
    return Case({"z": z}, partial(run_adjoin, _transform), peers)
