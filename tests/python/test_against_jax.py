"""Seeded random programs under random stacks of transforms, compared with JAX.

The programs are smooth, or meet their kinks with probability 0, since Adjoin has rules of its own
there. ADJOIN_TEST_PROGRAMS sets how many are tried.
"""

import os
import random
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin as aj

PROGRAMS = int(os.environ.get("ADJOIN_TEST_PROGRAMS", "12"))
ROWS, COLUMNS = 3, 2

ADJOIN = SimpleNamespace(transforms=aj, xp=aj, nn=aj.nn, lax=aj)
JAX = SimpleNamespace(transforms=jax, xp=jax.numpy, nn=jax.nn, lax=jax.lax)


def with_custom_jvp(lib, a, b):
    function = lib.transforms.custom_jvp(lambda x, y: lib.xp.sin(x) * y)
    function.defjvp(lambda x, t: (function(*x), function(x[1], x[0]) * t[0] - t[1]))
    return function(a, b)


def recurrence(lib, a, b):
    # No custom rule here: within a scan, JAX drops one from a second derivative.
    @lib.transforms.checkpoint
    def step(carry, row):
        return lib.xp.sin(carry) * row, carry * b[1]

    last, rows = lib.lax.scan(step, b[0], a)
    return rows + last


def rows_of_a_table(lib, a, b):
    indices = lib.xp.astype(b > 0, "int64") + lib.xp.arange(COLUMNS)
    return lib.transforms.vmap(lambda column, at: column[at], 1, 1)(a, indices)


#: Each takes two matrices and gives one, all of the same shape.
STEPS = [
    lambda lib, a, b: a * b,
    lambda lib, a, b: lib.xp.sin(a) - b,
    lambda lib, a, b: a / (1 + b * b),
    lambda lib, a, b: lib.xp.tanh(a @ (b.T @ a)),
    lambda lib, a, b: lib.xp.log1p(a * a) * lib.xp.cos(b),
    lambda lib, a, b: (1 + a * a) ** lib.nn.sigmoid(b),
    lambda lib, a, b: lib.xp.where(a > 0.1, lib.xp.exp(-b * b), a),
    lambda lib, a, b: lib.xp.maximum(a, b + 0.1),
    lambda lib, a, b: a * lib.xp.max(b + np.arange(ROWS)[:, None] / 7, axis=0),
    lambda lib, a, b: a - lib.xp.mean(b, axis=1, keepdims=True),
    lambda lib, a, b: lib.nn.softmax(a, axis=0) * b,
    lambda lib, a, b: lib.nn.log_softmax(a) + lib.nn.softplus(b),
    lambda lib, a, b: lib.nn.gelu(a, approximate=False) + lib.nn.silu(b),
    lambda lib, a, b: lib.xp.concat([a[::-2], b[1:2]]),
    lambda lib, a, b: a.T.reshape(ROWS, COLUMNS) * lib.xp.pad(b[1:], ((0, 1), (0, 0))),
    lambda lib, a, b: a[np.array([2, 0, 2])] * b,
    lambda lib, a, b: lib.lax.stop_gradient(a) * b,
    lambda lib, a, b: lib.transforms.checkpoint(lambda x: lib.xp.sin(x * b))(a),
    lambda lib, a, b: lib.transforms.vmap(lambda row: lib.xp.tanh(b @ row)[:COLUMNS])(a),
    lambda lib, a, b: lib.transforms.grad(lambda x: lib.xp.sum(lib.xp.sin(x * b)))(a),
    lambda lib, a, b: lib.xp.cumulative_sum(a, axis=0) * lib.xp.sort(b + np.arange(COLUMNS) / 7),
    lambda lib, a, b: lib.lax.cond(a[0, 1] > 0.1, lambda x: x * b, lib.xp.sin, a),
    recurrence,
    rows_of_a_table,
    with_custom_jvp,
]

#: Each takes a function of a matrix, a matrix to use, and gives another function of a matrix.
TRANSFORMS = [
    lambda lib, f, m: lib.transforms.grad(lambda x: lib.xp.sum(lib.xp.sin(f(x)))),
    lambda lib, f, m: lambda x: lib.transforms.jvp(f, (x,), (x * m,))[1],
    lambda lib, f, m: lambda x: lib.transforms.linearize(f, x)[1](x + m),
    lambda lib, f, m: lambda x: pulled_back(*lib.transforms.vjp(f, x)),
    lambda lib, f, m: lambda x: lib.transforms.vmap(f, 1, -1)(lib.xp.stack([x, x * m], 1)),
    lambda lib, f, m: lib.transforms.jacfwd(f),
    lambda lib, f, m: lib.transforms.jacrev(f),
    lambda lib, f, m: lib.transforms.checkpoint(f),
]


def pulled_back(value, pull_back):
    return pull_back(value)[0]


def program(lib, seed, dtype=np.float64):
    """The same function for every library."""
    choose = random.Random(seed)
    matrix = np.random.default_rng(seed).uniform(-1, 1, (ROWS, COLUMNS)).astype(dtype)
    steps = [(choose.choice(STEPS), choose.randrange(at + 2)) for at in range(4)]

    def function(x):
        values = [lib.xp.asarray(matrix), x]
        for step, other in steps:
            operands = (values[-1], values[other])
            values.append(step(lib, *(operands[::-1] if other % 2 else operands)))
        return values[-1] + values[-2]

    for transform in choose.choices(TRANSFORMS, k=1 + seed % 3):
        function = transform(lib, function, matrix)
    return function


@pytest.mark.parametrize("seed", range(PROGRAMS))
@pytest.mark.software_cases
def test_a_random_program_agrees_with_jax(seed, device, has_f64):
    x = np.random.default_rng([seed, 1]).uniform(-1, 1, (ROWS, COLUMNS))
    with jax.enable_x64():
        expected = np.asarray(jax.jit(program(JAX, seed))(x))
    dtype, rtol, atol = (np.float64, 1e-9, 1e-10) if has_f64 else (np.float32, 1e-3, 1e-4)
    actual = aj.jit(program(ADJOIN, seed, dtype), device=device)(x.astype(dtype))
    assert_allclose(actual, expected.astype(dtype), rtol, atol, strict=True)
