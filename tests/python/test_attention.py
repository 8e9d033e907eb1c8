"""Attention's gradient, against its formulas in NumPy."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin as aj


def reference(q, k, v, bias, cotangent, mask=True, causal=False, window=None):
    """The result, and the gradients of q, k, v and the bias."""
    groups, keys = k.shape[1:3]
    q, cotangent = q.astype(float), cotangent.astype(float)
    k, v = (np.repeat(x.astype(float), q.shape[1] // groups, 1) for x in (k, v))
    lead = np.arange(keys) - np.arange(q.shape[2])[:, None]
    attended = mask & (lead <= 0 if causal else True) & (window is None or abs(lead) <= window)
    scale = q.shape[3] ** -0.5
    weights = np.exp(q @ k.swapaxes(2, 3) * scale + bias) * attended
    weights /= np.maximum(weights.sum(3, keepdims=True), 1e-300)
    slopes = cotangent @ v.swapaxes(2, 3)
    slopes = weights * (slopes - (weights * slopes).sum(3, keepdims=True))
    shared = (slopes.swapaxes(2, 3) @ q * scale, weights.swapaxes(2, 3) @ cotangent)
    dk, dv = (x.reshape(len(x), groups, -1, *x.shape[2:]).sum(2) for x in shared)
    return weights @ v, slopes @ k * scale, dk, dv, slopes.sum((0, 1))


def with_gradients(q, k, v, bias, cotangent, **options):
    def loss(q, k, v, bias):
        result = aj.nn.attention(q, k, v, bias=bias, **options)
        return aj.sum(result * cotangent), result

    gradients, result = aj.grad(loss, (0, 1, 2, 3), has_aux=True)(q, k, v, bias)
    return result, *gradients


def operands(rng, dtype, heads, groups, queries, keys, width, value_width):
    shapes = [(2, heads, queries, width), (2, groups, keys, width), (2, groups, keys, value_width)]
    shapes += [(queries, keys), (2, heads, queries, value_width)]
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("dtype", "sizes", "options"),
    [
        ("f4", (2, 2, 64, 64, 32, 32), {"causal": True}),
        ("f4", (6, 2, 37, 301, 19, 5), {"mask": 0.5}),
        ("f4", (3, 1, 70, 23, 3, 41), {"window": 4}),
        ("f4", (2, 1, 1, 7, 1, 1), {}),
        ("f8", (4, 2, 21, 45, 9, 8), {"causal": True, "window": 11, "mask": 0.2}),
        ("f4", (2, 1, 300, 280, 32, 32), {"causal": True}),
        ("f8", (1, 1, 3, 1, 4, 17), {}),
    ],
)
@pytest.mark.software_cases(1)
def test_the_result_and_all_gradients(dtype, sizes, options, device, rng):
    arrays = operands(rng, dtype, *sizes)
    if "mask" in options:
        mask = rng.random((2, 1, *sizes[2:4])) < options["mask"]
        mask[1, 0, 2] = False
        options = options | {"mask": mask}
    actual = aj.jit(partial(with_gradients, **options), device=device)(*arrays)
    for ours, expected in zip(actual, reference(*arrays, **options), strict=True):
        assert_allclose(ours, expected, atol=2e-5 if dtype == "f4" else 1e-13)


def test_gradients_have_the_same_bits_for_any_thread_count(rng):
    arrays = operands(rng, "f4", 2, 2, 64, 64, 32, 32)
    function = partial(with_gradients, causal=True)
    results = [aj.jit(function, threads=threads)(*arrays) for threads in (1, 3)]
    for alone, shared in zip(*results, strict=True):
        assert_array_equal(alone, shared)


def test_the_gradient_needs_memory_linear_in_length(device):
    def workspace(length):
        graph = aj.Graph("attend")
        q = graph.input("q", (1, 4, length, 8), aj.float32)
        k, v = (graph.input(name, (1, 2, length, 8), aj.float32) for name in "kv")
        mask = graph.input("mask", (length,), aj.bool)
        graph.set_outputs([aj.sum(aj.nn.attention(q, k, v, mask, causal=True) ** 2)])
        program = aj.Session(device).compile(aj.graph.grad_with_loss(graph, ["q", "k", "v"]))
        return program.statistics().workspace_bytes

    score_bytes = 4 * 8192 * 8192 * 4
    assert workspace(8192) <= min(2.1 * workspace(4096), score_bytes / 100)


@pytest.mark.parametrize("sizes", [(2, 1, 0, 3, 2, 2), (2, 1, 3, 0, 2, 2), (2, 2, 3, 3, 2, 0)])
def test_empty_attention_has_zero_gradients(sizes, rng):
    arrays = operands(rng, "f4", *sizes)
    for array, gradient in zip(arrays, aj.jit(with_gradients)(*arrays)[1:], strict=False):
        assert_array_equal(gradient, np.zeros_like(array), strict=True)


def test_groups_must_divide_the_heads(rng):
    with pytest.raises(aj.ShapeError, match="groups divides heads"):
        aj.nn.attention(*operands(rng, "f4", 3, 2, 4, 4, 2, 2)[:3])


def test_a_batch_of_gradients_keeps_the_fused_kernel(rng):
    q, *rest = operands(rng, "f8", 4, 2, 9, 11, 3, 5)
    queries = np.stack([q, -q, 2 * q])
    batched = aj.vmap(lambda q: with_gradients(q, *rest, causal=True))
    for number, ours in enumerate(zip(*aj.jit(batched)(queries), strict=True)):
        for part, expected in zip(
            ours, reference(queries[number], *rest, causal=True), strict=True
        ):
            assert_allclose(part, expected, atol=1e-13)
    assert "attention_gradient" in str(aj.trace(batched, queries))


@pytest.mark.parametrize(
    ("dtype", "sizes", "options"),
    [
        ("f4", (6, 2, 1, 301, 64, 64), {"causal": True}),
        ("f4", (7, 1, 3, 150, 24, 77), {"causal": True, "window": 40, "mask": 0.7}),
        ("f4", (2, 2, 37, 301, 8, 41), {"causal": True}),
        ("f4", (3, 1, 20, 170, 3, 3), {"window": 25}),
        ("f8", (4, 2, 2, 45, 8, 9), {"window": 3, "mask": 0.5}),
        ("f4", (2, 1, 1, 1, 1, 1), {}),
    ],
)
@pytest.mark.software_cases(2)
def test_an_offset_moves_the_queries(dtype, sizes, options, device, rng):
    arrays = operands(rng, dtype, *sizes)
    queries, keys = sizes[2:4]
    mask = rng.random((2, 1, queries, keys)) < options.get("mask", 1)
    options = options | {"mask": mask if "mask" in options else None}
    jitted = aj.jit(lambda at, *x: with_gradients(*x, offset=at, **options), device=device)
    for offsets in [0, keys - queries], [keys // 2, -3], [2**40, 7]:
        positions = np.clip(offsets, 0, keys).reshape(2, 1, 1, 1) + np.arange(queries)[:, None]
        lead = np.arange(keys) - positions
        reached = (abs(lead) <= options.get("window", np.inf)) & (
            lead <= (0 if "causal" in options else np.inf)
        )
        expected = reference(*arrays, mask & reached)
        for ours, theirs in zip(jitted(np.array(offsets), *arrays), expected, strict=True):
            assert_allclose(ours, theirs, atol=2e-5 if dtype == "f4" else 1e-13)
