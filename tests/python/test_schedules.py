"""The CPU's plans for work other than products: their steps, their bytes, and their odd shapes."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj


def compiled(function, *arguments):
    return aj.Session().compile(aj.trace(function, *arguments))


@pytest.mark.parametrize("shape", [(1031, 77), (3, 301, 33), (259, 3), (19, 70)], ids=str)
def test_long_strided_rows(shape, rng):
    x = rng.standard_normal(shape)

    def along_columns(x):
        scale = 1 / aj.sum(x * x, axis=-2, keepdims=True)
        return aj.nn.softmax(x, axis=-2), x * scale, scale

    softmax, scaled, scale = aj.jit(along_columns)(x)
    assert_allclose(softmax, scipy.special.softmax(x, -2), 1e-13)
    assert_allclose(scale, 1 / np.sum(x * x, -2, keepdims=True), 1e-13)
    assert_array_equal(scaled, x * np.asarray(scale))
    assert_array_equal(aj.jit(lambda x: aj.argmax(x, axis=-2))(x), x.argmax(-2))
    turned = aj.jit(lambda x: aj.nn.softmax(aj.matrix_transpose(x)).mT)(x)
    assert_allclose(turned, softmax, 1e-13)


@pytest.mark.parametrize("width", [1, 7, 32, 45, 97])
def test_running_totals_of_any_number_of_columns(width, rng):
    x = rng.standard_normal((3, 19, width), np.float32)
    assert_array_equal(aj.jit(lambda x: aj.cumulative_sum(x, axis=1) * 3)(x), x.cumsum(1) * 3)


def spiral(state):
    x, y = state
    return x + 1e-3 * (x * y - 0.3 * x + y), y + 1e-3 * (0.7 * x * x - y * y - x)


def test_a_loop_rounds_as_written_and_its_gradient_is_two_more_steps():
    steps = 3001

    def last(x, y):
        return aj.scan(lambda state, _: (spiral(state), None), (x, y), None, steps)[0][0]

    start = np.float64(0.3), np.float64(-0.2)
    state, probed = start, (start[0], start[1] + 1e-30j)
    for _ in range(steps):
        state, probed = spiral(state), spiral(probed)
    gradient = aj.value_and_grad(last, 1)
    value, slope = aj.jit(gradient)(*start)
    assert float(value) == state[0]
    assert_allclose(slope, probed[0].imag * 1e30, 1e-12)
    statistics = compiled(gradient, *start).statistics()
    assert statistics.steps <= 3
    assert statistics.workspace_bytes < 2.1 * 8 * steps


def test_a_custom_rule_in_a_loop_keeps_the_order_of_its_sums():
    @aj.custom_vjp
    def same(x):
        return x

    # Only this order of the sums rounds the cotangent to a whole number.
    rounder = 1.5 * 2**52
    same.defvjp(lambda x: (x, None), lambda _, cotangent: ((cotangent + rounder) - rounder,))

    def last(x):
        return 2.7 * aj.scan(lambda x, _: (same(x), None), x, None, 5)[0]

    assert float(aj.jit(aj.grad(last))(np.float64(1))) == 3


def test_a_selective_scan_stores_no_states(rng):
    x, delta = rng.random((2, 1, 203, 72), np.float32)
    b, c = rng.random((2, 1, 203, 16), np.float32)
    a = -rng.random((72, 16), np.float32)
    statistics = compiled(aj.nn.selective_scan, x, delta, a, b, c).statistics()
    assert statistics.steps <= 2
    assert statistics.workspace_bytes <= 2 * a.nbytes + 128


def test_an_iteration_of_conjugate_gradients_is_three_passes(rng):
    size = 5003
    matrix = scipy.sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(size, size))
    matrix = matrix.tocsr()

    def solve(values, col_idx, row_ptr, b):
        return aj.sparse.pcg(aj.sparse.CSR(values, col_idx, row_ptr, matrix.shape), b, 50)

    b = rng.standard_normal(size)
    program = compiled(solve, matrix.data, matrix.indices, matrix.indptr, b)
    iteration = program.explain().split("in each step:\n")[-1].splitlines()
    indents = [len(line) - len(line.lstrip()) for line in iteration]
    assert indents.count(indents[0]) == 3
    assert program.statistics().workspace_bytes < 9 * b.nbytes
