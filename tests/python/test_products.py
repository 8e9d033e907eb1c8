"""Products of two arrays that both change from run to run, as in training."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj

#: Rows, depth and columns.
SHAPES = {
    "tiny": (9, 5, 13),
    "few rows": (3, 601, 301),
    "few columns": (211, 77, 3),
    "several bands": (1201, 35, 47),
    "several chunks": (53, 1003, 171),
    "one deep chunk": (131, 1003, 171),
    "several runs": (97, 2111, 133),
    "slabs": (19, 4999, 21),
    "slabs and one more": (5, 4097, 9),
    "wide": (41, 70, 531),
}
LAYOUTS = ["plain", "left turned", "right turned", "both turned"]


def operands(rng, shape, layout="plain", dtype="f4", batch=()):
    """Two arrays, and a function that multiplies them."""
    rows, depth, columns = shape
    turns = (layout in ("left turned", "both turned"), layout in ("right turned", "both turned"))

    def turned(pair):
        return [x.mT if is_turned else x for x, is_turned in zip(pair, turns, strict=True)]

    def product(*pair):
        left, right = turned(pair)
        return left @ right

    left = rng.standard_normal((*batch, rows, depth)) / np.sqrt(depth)
    right = rng.standard_normal((*batch, depth, columns))
    return *(np.ascontiguousarray(x, dtype) for x in turned((left, right))), product


def task_counts(function, *arguments):
    """Of each step."""
    return [int(n) for n in re.findall(r"(\d+) tasks?\]", aj.jit(function).explain(*arguments))]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_against_numpy(dtype, name, layout, rng):
    a, b, product = operands(rng, SHAPES[name], layout, dtype)
    bias = rng.standard_normal(SHAPES[name][2]).astype(dtype)
    expected = product(a.astype(float), b.astype(float)) + bias
    alone, shared = (
        aj.jit(lambda a, b: product(a, b) + bias, threads=threads)(a, b) for threads in (1, 3)
    )
    assert_allclose(alone, expected, atol={"f4": 2e-5, "f8": 1e-13}[dtype])
    assert_array_equal(alone, shared)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(23, 41, 29), (7, 1301, 9)])
def test_batches_of_slices(shape, layout, rng):
    a, b, product = operands(rng, shape, layout, batch=(3, 2))

    def of_slices(a, b):
        inner = (..., slice(1, -1), slice(1, -1))
        return product(a[::-1][inner], b[:, :1][inner])

    assert_allclose(aj.jit(of_slices)(a, b), of_slices(a.astype(float), b), atol=2e-5)


@pytest.mark.parametrize("left", [(37, 1), (1, 301)])
@pytest.mark.parametrize("right", [(301, 1), (1, 43)])
def test_operands_that_repeat_a_row_or_a_column(left, right, rng):
    def product(xp, a, b):
        return xp.broadcast_to(a, (37, 301)) @ xp.broadcast_to(b, (301, 43))

    a, b = (rng.standard_normal(shape) for shape in (left, right))
    assert_allclose(aj.jit(lambda a, b: product(aj, a, b))(a, b), product(np, a, b), atol=1e-10)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_nan_stays_in_its_row_and_column(layout, rng):
    a, b, product = operands(rng, (29, 301, 37), layout)
    a[-1, -1] = b[-1, -1] = np.nan
    assert_array_equal(np.isnan(aj.jit(product)(a, b)), np.isnan(product(a, b)))


@pytest.mark.parametrize("name", ["several chunks", "one deep chunk"])
def test_an_input_gives_the_bits_that_a_weight_does(name, rng):
    a, b, product = operands(rng, SHAPES[name])
    assert_array_equal(aj.jit(product)(a, b), aj.jit(lambda a: a @ b)(a))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_product_is_one_step_with_no_workspace(layout, rng):
    a, b, product = operands(rng, (515, 391, 509), layout)
    assert re.search(r": 1 step, 1 kernel, 0 bytes", aj.jit(product).explain(a, b))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape", [(128, 2048, 128), (16, 20000, 16), (8, 1024, 1024), (4000, 64, 24)]
)
def test_a_product_has_tasks_for_sixteen_threads(shape, layout, rng):
    a, b, product = operands(rng, shape, layout)
    assert max(task_counts(product, a, b)) >= 16


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dynamic_rows_give_the_bits_of_fixed_ones(layout, rng):
    dynamic = None
    for rows in (2, 13, 47, 131, 301):
        a, b, product = operands(rng, (rows, 403, 75), layout)
        axis = int(layout in ("left turned", "both turned"))
        dynamic = dynamic or aj.jit(lambda a, b, f=product: f(a, b), dynamic_axes={"a": axis})
        assert_array_equal(dynamic(a, b), aj.jit(product)(a, b))


def test_a_weight_is_updated_as_soon_as_its_gradient_can_be_found(rng):
    """So no layer's cotangent is kept until the end of the step."""
    layers = 12
    x = rng.standard_normal((1024, 40), np.float32)
    weights = [rng.standard_normal((40, 40), np.float32) / 6 for _ in range(layers)]
    biases = [np.zeros(40, np.float32) for _ in range(layers)]

    def loss(weights, biases, x):
        for weight, bias in zip(weights, biases, strict=True):
            x = aj.tanh(x @ weight + bias)
        return aj.mean(x * x)

    def step(weights, biases, x):
        gradients = aj.grad(loss, (0, 1))(weights, biases, x)
        return [
            [p - g for p, g in zip(params, slopes, strict=True)]
            for params, slopes in zip((weights, biases), gradients, strict=True)
        ]

    jitted = aj.jit(step, donate_argnums=(0, 1))
    workspace = int(re.search(r"(\d+) bytes of", jitted.explain(weights, biases, x))[1])
    assert workspace < (layers + 3) * x.nbytes

    expected = step(weights, biases, x)
    donors = ([aj.asarray(p, copy=True) for p in params] for params in (weights, biases))
    for ours, theirs in zip(jitted(*donors, x), expected, strict=True):
        assert_allclose(np.stack(ours), np.stack(theirs), atol=1e-6)
