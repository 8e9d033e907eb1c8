"""Convolution, pooling and the other layers made of ordinary operations, against NumPy."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj
from network_table import conv, grouped_matmul, rope, windows


def check(function, reference, arrays, device, rng):
    """Compares values, and the gradient with a central difference along a random direction."""
    expected = reference(*arrays)
    weights = rng.standard_normal(expected.shape)

    def loss(arguments):
        result = function(*arguments)
        return aj.sum(result * weights), result

    gradients, result = aj.jit(aj.grad(loss, has_aux=True), device=device)(arrays)
    assert_allclose(result, expected, atol=1e-11, strict=True)
    direction = [rng.standard_normal(array.shape) for array in arrays]
    ahead, behind = (
        reference(*(x + step * v for x, v in zip(arrays, direction, strict=True)))
        for step in (1e-6, -1e-6)
    )
    slope = sum(np.vdot(np.asarray(g), v) for g, v in zip(gradients, direction, strict=True))
    assert_allclose(slope, np.vdot(ahead - behind, weights) / 2e-6, rtol=1e-6, atol=1e-6)


CONVOLUTIONS = [
    ((2, 3, 41), (5, 3, 11), {"stride": 3, "padding": 4, "dilation": 2}),
    ((2, 4, 9, 20), (6, 2, 3, 5), {"stride": (2, 1), "padding": [(1, 0), (2, 3)], "groups": 2}),
    ((1, 3, 7, 9), (3, 1, 2, 3), {"stride": (2, 3), "groups": 3}),
    ((1, 2, 4, 6, 5), (3, 2, 1, 2, 3), {"padding": (0, 1, 1), "dilation": (1, 3, 1)}),
    ((2, 5, 9, 11), (19, 5, 3, 2), {"stride": (2, 1), "padding": [(1, 0), (2, 1)]}),
    ((2, 6, 23), (18, 3, 9), {"stride": 2, "padding": 3, "dilation": 2, "groups": 2}),
    ((1, 3, 4, 6, 5), (9, 3, 2, 1, 3), {"stride": (2, 2, 1), "padding": (0, 0, 1)}),
]


@pytest.mark.parametrize(("shape", "filters", "options"), CONVOLUTIONS)
@pytest.mark.software_cases(1)
def test_conv(shape, filters, options, device, rng):
    arrays = [rng.standard_normal(each) for each in (shape, filters, filters[0])]
    check(partial(aj.nn.conv, **options), partial(conv, **options), arrays, device, rng)


@pytest.mark.parametrize(("shape", "filters", "options"), CONVOLUTIONS)
def test_conv_transpose_is_the_adjoint_of_conv(shape, filters, options, device, rng):
    x, weights, bias = (rng.standard_normal(each) for each in (shape, filters, shape[1]))
    forward = conv(x, weights, 0, **options)
    y = rng.standard_normal(forward.shape)
    least = aj.trace(partial(aj.nn.conv_transpose, **options), y, weights).outputs()[0].shape
    extra = np.subtract(shape, least)[2:]
    function = partial(aj.nn.conv_transpose, **options, output_padding=extra)
    result = np.moveaxis(np.asarray(aj.jit(function, device=device)(y, weights, bias)), 1, -1)
    assert_allclose(np.vdot(np.moveaxis(result - bias, -1, 1), x), np.vdot(y, forward))


def test_same_padding_puts_an_odd_position_last():
    x = np.arange(1, 5, dtype=np.float32).reshape(1, 1, 4)
    weights = np.array([[[1, 10]]], np.float32)
    assert_array_equal(aj.nn.conv(x, weights, padding="same"), [[[21, 32, 43, 4]]])


@pytest.mark.parametrize(
    ("shape", "window", "options"),
    [
        ((2, 3, 7, 9), 2, {}),
        ((2, 2, 8, 19), (3, 2), {"stride": 2, "padding": 1, "dilation": (1, 2)}),
        ((1, 2, 30), 9, {"stride": 4, "padding": [(3, 2)]}),
    ],
)
def test_pooling(shape, window, options, device, rng):
    def pools(x):
        averages = (aj.nn.avg_pool(x, window, **options, count_include_pad=c) for c in (1, 0))
        return aj.stack([aj.nn.max_pool(x, window, **options), *averages])

    def reference(x):
        view = windows(x, window, **{"stride": window} | options, fill=np.nan)
        return np.stack([np.nanmax(view, -1), np.nan_to_num(view).mean(-1), np.nanmean(view, -1)])

    check(pools, reference, [rng.standard_normal(shape) - 2], device, rng)


def test_padding_never_wins_a_max_pool_of_integers():
    x = np.array([[[-100, -7, -128]]], np.int8)
    assert_array_equal(aj.nn.max_pool(x, 2, 1, 1), [[[-100, -7, -7, -128]]])


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_is_a_complex_rotation(interleaved, device, rng):
    positions = rng.integers(1000, size=(2, 1, 5)) if interleaved else None
    options = {"positions": positions, "base": 50, "interleaved": interleaved}
    x = rng.standard_normal((2, 3, 5, 6))
    check(partial(aj.nn.rope, **options), partial(rope, **options), [x], device, rng)


@pytest.mark.parametrize("rows", [2, 23])
def test_grouped_matmul_with_any_sizes(rows, device, rng):
    x, weights = rng.standard_normal((rows, 7)), rng.standard_normal((4, 7, 9))
    jitted = aj.jit(aj.nn.grouped_matmul, device=device)
    for _ in range(200):
        sizes = rng.multinomial(rows, rng.dirichlet(np.full(5, 0.4)))[:4]
        assert_allclose(jitted(x, weights, sizes), grouped_matmul(x, weights, sizes), atol=1e-13)
    for bad in ([1, -1, 0, 0], [rows, 0, 0, 1]):
        with pytest.raises(IndexError):
            jitted(x, weights, np.array(bad))
    sizes = np.array([rows // 2, 0, 1, rows // 4])
    function = partial(aj.nn.grouped_matmul, group_sizes=sizes)
    check(function, partial(grouped_matmul, group_sizes=sizes), [x, weights], device, rng)


def test_misuse_of_a_layer_is_named():
    x, weights = np.ones((1, 4, 5)), np.ones((2, 4, 3))
    for error, message, call in [
        (aj.ShapeError, "of one rank", lambda: aj.nn.conv(x, weights[0])),
        (aj.ShapeError, "2 groups of 4 channels", lambda: aj.nn.conv(x, weights, groups=2)),
        (aj.ShapeError, "spans 7", lambda: aj.nn.conv(x, weights, dilation=3)),
        (aj.ArgumentError, "stride must be from 1", lambda: aj.nn.conv(x, weights, stride=0)),
        (aj.ArgumentError, "each of 1 spatial", lambda: aj.nn.conv(x, weights, padding=(1, 1))),
        (aj.ArgumentError, "padding", lambda: aj.nn.conv(x, weights, padding="full")),
        (aj.ShapeError, "must have 2 channels", lambda: aj.nn.conv_transpose(x, weights)),
        (aj.ArgumentError, "window must be", lambda: aj.nn.max_pool(x, 0)),
        (aj.ShapeError, "even width", lambda: aj.nn.rope(x)),
        (aj.ShapeError, "in 3 groups", lambda: aj.nn.group_norm(x, 3)),
        (aj.ShapeError, "group_sizes", lambda: aj.nn.grouped_matmul(x[0].T, weights, [5])),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.without_f64
@pytest.mark.software_cases(1)
def test_rope_in_f32_is_accurate_at_distant_positions(device, rng):
    x = rng.uniform(-1, 1, (7, 10)).astype(np.float32)
    positions = np.array([0, 1, -3, 4097, 100_003, 7_654_321, -(10**8)])
    actual = aj.jit(lambda x, at: aj.nn.rope(x, positions=at, base=1e4), device=device)(
        x, positions
    )
    assert_allclose(actual, rope(x.astype(np.float64), 1e4, positions), 0, 1e-6)
