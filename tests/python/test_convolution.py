"""Convolution's fast ways against JAX, and the plans that make them fast."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj
from network_table import conv, max_pool


def jax_conv(x, weights, stride=1, padding=0, dilation=1, groups=1):
    axes = x.ndim - 2
    stride, dilation = (tuple(np.broadcast_to(each, axes)) for each in (stride, dilation))
    widths = np.broadcast_to(np.array(padding).T, (2, axes)).T.tolist()
    return jax.lax.conv_general_dilated(
        x, weights, stride, widths, None, dilation, None, groups, precision="highest"
    )


def normals(rng, *shapes):
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def assert_close(actual, expected, tolerance=2e-6):
    """Relative to the largest element, since each is a sum of terms of that size."""
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def steps(function, *arguments):
    return [step.description for step in aj.jit(function).profile(*arguments).steps]


#: The shapes of x and the weights, the options, and the CPU's kernel.
LAYERS = [
    ((1, 3, 37, 29), (21, 3, 7, 7), {"stride": 2, "padding": 3}, "windowed_dot"),
    ((2, 17, 9, 11), (35, 17, 1, 1), {}, "dot"),
    ((2, 17, 9, 11), (9, 17, 1, 1), {"stride": 2}, "windowed_dot"),
    ((3, 10, 13, 8), (6, 5, 3, 2), {"dilation": (2, 3), "padding": 2, "groups": 2}, "windowed_dot"),
    ((2, 19, 45), (33, 19, 3), {"stride": 2, "padding": 1}, "windowed_dot"),
    ((1, 5, 6, 7, 9), (11, 5, 3, 3, 2), {"padding": 1}, "windowed_dot"),
    ((1, 3, 16, 24), (19, 3, 8, 8), {"stride": 8}, "dot"),
    # Sums that are cut into runs: of several lines of a window, and of parts of a line.
    ((1, 301, 5, 6), (18, 301, 3, 3), {"padding": 1}, "windowed_dot"),
    ((1, 701, 3, 9), (18, 701, 2, 3), {}, "windowed_dot"),
    ((1, 17, 29, 27), (35, 17, 3, 3), {"padding": 1}, "winograd_dot"),
    ((5, 38, 13, 16), (32, 19, 3, 3), {"padding": [(0, 1), (2, 0)], "groups": 2}, "winograd_dot"),
    ((1, 16, 60, 58), (16, 16, 3, 3), {"stride": 2, "dilation": 2}, "winograd_dot"),
    ((1, 16, 32, 32), (16, 16, 3, 3), {"dilation": (1, 2)}, "windowed_dot"),
    # Its patches are a matrix whose rows overlap, which any back end may read in place.
    ((1, 24, 150), (72, 24, 3), {"padding": 1}, "windowed_dot"),
]


@pytest.mark.parametrize(("shape", "filters", "options", "kernel"), LAYERS)
@pytest.mark.software_cases(1)
def test_a_layer_and_its_gradients_agree_with_jax(shape, filters, options, kernel, device, rng):
    arrays = normals(rng, shape, filters)
    expected, pull_back = jax.vjp(partial(jax_conv, **options), *arrays)
    (cotangent,) = normals(rng, expected.shape)

    def loss(arguments):
        y = aj.nn.conv(*arguments, **options)
        return aj.sum(y * cotangent), y

    gradients, y = aj.jit(aj.grad(loss, has_aux=True), device=device)(arrays)
    for ours, theirs in zip([y, *gradients], [expected, *pull_back(cotangent)], strict=True):
        assert_close(ours, theirs, 5e-6)
    if device == "cpu":
        assert kernel in re.findall(r"\w+", str(steps(partial(aj.nn.conv, **options), *arrays)))


@pytest.mark.parametrize("half", ["f16", "bf16"])
@pytest.mark.parametrize("layer", [0, 3, 9, 13])
@pytest.mark.software_cases(1)
def test_half_precision_rounds_only_the_operands(half, layer, device, rng):
    shape, filters, options, _ = LAYERS[layer]
    arrays = normals(rng, shape, filters)
    dtype = {"f16": np.float16, "bf16": jax.numpy.bfloat16}[half]
    expected = conv(*(array.astype(dtype).astype(np.float64) for array in arrays), **options)
    ours = aj.jit(partial(aj.nn.conv, **options), precision=half, device=device)
    assert_close(ours(*arrays), expected)


@pytest.mark.parametrize("in_axes", [(0, None), (None, 0), (0, 0)])
def test_a_batch_of_layers(in_axes, rng):
    shapes = [(1, 17, 27, 29), (18, 17, 3, 3)]
    arrays = normals(
        rng, *(s if axis is None else (2, *s) for s, axis in zip(shapes, in_axes, strict=True))
    )
    ours = aj.jit(aj.vmap(partial(aj.nn.conv, padding=1), in_axes))
    assert_close(ours(*arrays), jax.vmap(partial(jax_conv, padding=1), in_axes)(*arrays))


def test_winograds_method_keeps_unusual_numbers_to_their_windows(rng):
    x, weights = normals(rng, (1, 17, 29, 28), (19, 17, 3, 3))
    x[0, 3, 4, 5], x[0, 9, 28, 27], x[0, 0, 11, 0] = np.inf, -np.inf, np.nan
    x[0, 5, 20, 20] = 1e30
    x[..., 10:16, 10:16] = 0
    weights[18, 2, 1, 1] = np.inf
    layer = partial(aj.nn.conv, padding=1)
    assert "winograd_dot" in str(steps(layer, x, weights))
    largest = np.broadcast_to(np.abs(weights).max((2, 3), keepdims=True), weights.shape)
    with np.errstate(invalid="ignore"):
        expected = conv(x.astype(np.float64), weights, padding=1)
        sizes = conv(np.abs(x, dtype=np.float64), largest, padding=1)
    actual = np.asarray(aj.jit(layer)(x, weights))
    is_finite = np.isfinite(expected)
    assert_array_equal(actual[~is_finite], expected[~is_finite])
    assert np.all(np.abs(actual[is_finite] - expected[is_finite]) <= 1e-6 * sizes[is_finite])


@pytest.mark.parametrize(
    ("huge", "masked"),
    [(1e4, slice(None)), (1e30, slice(None)), (3e38, slice(None)), (1e9, 5)],
)
def test_a_huge_pixel_under_a_weight_of_zero_swamps_nothing(huge, masked, rng):
    x, weights = normals(rng, (1, 17, 29, 28), (19, 17, 3, 3))
    x[0, 3, 2::5, 1::5] = huge
    # The mask of an autoregressive model: a result sees only the pixels before its own.
    weights[masked, :, 1, 1:] = weights[masked, :, 2] = 0
    weights /= 8
    layer = partial(aj.nn.conv, padding=1)
    assert "winograd_dot" in str(steps(layer, x, weights))
    expected = conv(x.astype(np.float64), weights, padding=1)
    sizes = conv(np.abs(x, dtype=np.float64), np.abs(weights), padding=1)
    errors = np.abs(np.asarray(aj.jit(layer)(x, weights)) - expected)
    counts = conv((x > 100).astype(np.float64), np.abs(weights), padding=1) > 0
    assert np.all(errors[~counts] <= 1e-6 * sizes[~counts])
    assert np.all(errors[counts] <= 1e-6 * huge)


def test_a_pinned_layer_takes_plain_sums(rng):
    (x,) = normals(rng, (1, 16, 30, 30))
    identity = np.zeros((16, 16, 3, 3), np.float32)
    identity[:, :, 1, 1] = np.eye(16)
    layer = aj.pin_f32(partial(aj.nn.conv, padding=1))
    assert_array_equal(aj.jit(layer)(x, identity), x)


def network(xp, conv, pool, x, weights):
    """Has each kind of operation that channels stay last through, and some that they do not."""
    stem, depthwise, side, head, scale = weights
    y = pool(xp.maximum(conv(x, stem, padding=1) * scale, 0))
    y = y + conv(y, depthwise, padding=1, groups=12)
    y = (y - xp.mean(y, axis=(0, 2, 3), keepdims=True)) * xp.mean(y, axis=(2, 3), keepdims=True)
    y = y / xp.sqrt(xp.sum(y * y, axis=1, keepdims=True) + 1)
    y = xp.concat([y[:, 1:10], conv(y, side)], axis=1)[:, :, ::-1] + x[:, :1, ::2, ::2]
    y = xp.take(xp.permute_dims(y, (0, 1, 3, 2)), np.array([0, 0, 3, 5, 2]), axis=2)
    return conv(y, head, stride=2), xp.reshape(y, (2, -1))


def test_a_network_and_its_second_derivatives_agree_with_jax(device, rng):
    def jax_pool(x):
        widths = [(0, 0), (0, 0), (1, 1), (1, 1)]
        padded = jax.numpy.pad(x, widths, constant_values=-1)
        shifts = [padded[..., i : i + 9 : 2, j : j + 11 : 2] for i in range(3) for j in range(3)]
        return jax.numpy.stack(shifts).max(0)

    def derivatives(library, xp, function, x, weights, direction):
        def loss(weights):
            return sum(xp.sum(xp.sin(y)) for y in function(x, weights))

        gradient, product = library.jvp(library.grad(loss), (weights,), (direction,))
        return [*function(x, weights), *gradient, *product]

    shapes = [(12, 3, 3, 3), (12, 1, 3, 3), (8, 12, 1, 1), (9, 17, 2, 3), (12, 1, 1)]
    arguments = [*normals(rng, (2, 3, 9, 11)), normals(rng, *shapes), normals(rng, *shapes)]
    pool = partial(aj.nn.max_pool, window=3, stride=2, padding=1)
    ours = partial(derivatives, aj, aj, partial(network, aj, aj.nn.conv, pool))
    theirs = partial(derivatives, jax, jax.numpy, partial(network, jax.numpy, jax_conv, jax_pool))
    results = aj.jit(ours, device=device)(*arguments), jax.jit(theirs)(*arguments)
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 5e-5)


def test_a_residual_network_stores_no_patches_and_turns_no_activation(rng):
    def layers(xp, conv, pool, x, stem, narrow, middle, wide):
        y = pool(xp.maximum(conv(x, stem, stride=2, padding=3), 0), window=3, stride=2, padding=1)
        for _ in range(2):
            inner = xp.maximum(conv(xp.maximum(conv(y, narrow), 0), middle, padding=1), 0)
            y = xp.maximum(y + conv(inner, wide), 0)
        return xp.mean(y, axis=(2, 3))

    shapes = [(32, 3, 7, 7), (16, 32, 1, 1), (16, 16, 3, 3), (32, 16, 1, 1)]
    x, *weights = normals(rng, (1, 3, 64, 64), *shapes)
    graph = aj.trace(lambda x: layers(aj, aj.nn.conv, aj.nn.max_pool, x, *weights), x)
    program = aj.Session().compile(graph)
    expected = layers(np, conv, max_pool, x.astype(np.float64), *weights)
    assert_close(program.run([x])[0], expected)
    # A pad, the stem and the pool; three products and a pad for each block; the mean.
    assert program.statistics().steps == 3 + 2 * 4 + 1
    assert program.explain().count("winograd_dot") == 2
    padded_image, stem_result = 3 * 70 * 70 * 4, 32 * 32 * 32 * 4
    assert program.statistics().workspace_bytes <= 1.1 * (padded_image + stem_result)


@pytest.mark.parametrize(
    ("axis", "shapes"),
    [(2, [(1, 9, n) for n in (70, 83, 301)]), (0, [(n, 9, 14, 13) for n in (2, 7, 40)])],
)
def test_layers_follow_a_dynamic_axis(axis, shapes, rng):
    window = (3,) * (len(shapes[0]) - 2)
    first, second = normals(rng, (17, 9, *window), (18, 17, *window))

    def layers(xp, conv, x):
        return conv(xp.maximum(conv(x, first, stride=2, padding=1), 0), second, padding=1)

    ours = aj.jit(lambda x: layers(aj, aj.nn.conv, x), dynamic_axes={"x": axis})
    for x in normals(rng, *shapes):
        assert_close(ours(x), layers(np, conv, x.astype(np.float64)))


def test_the_gradient_of_filters_packs_its_patches_and_does_not_turn_them(rng):
    x, weights = normals(rng, (1, 16, 20, 20), (32, 16, 3, 3))
    gradient = aj.grad(lambda weights, x: aj.sum(aj.sin(aj.nn.conv(x, weights))))
    described = str(steps(gradient, weights, x))
    assert "packed_dot -> f32[32, 144]" in described
    assert "f32[144, 324]" not in described
