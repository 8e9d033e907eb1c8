"""The kernels that only work large enough to fill an NVIDIA GPU reaches, against NumPy."""

import numpy as np
import pytest
from scipy import special

import adjoin as aj


@pytest.fixture(scope="module")
def gpu():
    for present in aj.devices():
        if present.kind == "cuda":
            return present
    pytest.skip("this machine has no cuda device")


def run(gpu, function, precision, *arrays):
    """The result, which must be the same in every run, and the steps that gave it."""
    jitted = aj.jit(function, device="cuda", precision=precision)
    arguments = aj.device_put(arrays, "cuda")
    # The last run replays a graph.
    first, _, last = (np.asarray(jitted(*arguments)) for _ in range(3))
    np.testing.assert_array_equal(first, last)
    return last, jitted.explain(*arguments)


def has_block_products(gpu):
    return "compute capability 9.0" in gpu.abilities


def whole_numbers(rng, *shape):
    """So small that they, their products and the sums of those are exact."""
    return rng.integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("batch", "rows", "columns", "depth", "transposed"),
    [
        ((), 4099, 1160, 200, ""),
        ((), 1000, 1001, 1000, "right"),
        ((), 2056, 3000, 77, "left"),
        ((), 8200, 333, 72, "left right"),
        ((), 4096, 4096, 2056, "right"),
        ((), 70001, 40, 56, ""),
        ((), 20, 30000, 520, ""),
        ((3, 50), 130, 72, 136, "right"),
    ],
)
def test_large_products_are_exact(gpu, rng, precision, batch, rows, columns, depth, transposed):
    a, b = whole_numbers(rng, *batch, rows, depth), whole_numbers(rng, *batch, depth, columns)
    bias, residual = whole_numbers(rng, columns), whole_numbers(rng, *batch, rows, columns)
    half = aj.float16 if precision == "f16" else aj.bfloat16

    def turned(x, side):
        return x.mT if side in transposed else x

    def stored(x, side):
        return aj.jit(lambda x: x.astype(half), device="cuda")(turned(x, side).copy())

    def layer(a, b, bias, residual):
        a, b = turned(a, "left").astype(aj.float32), turned(b, "right").astype(aj.float32)
        return a @ b + bias + residual

    actual, steps = run(gpu, layer, "f32", stored(a, "left"), stored(b, "right"), bias, residual)
    np.testing.assert_array_equal(actual, a @ b + bias + residual)
    assert ("block product" in steps) == has_block_products(gpu)


def test_a_large_product_reads_heads_and_a_shared_operand_in_place(gpu, rng):
    x, w = whole_numbers(rng, 2100, 24, 80), whole_numbers(rng, 72, 200)

    def project(x, w):
        heads = aj.permute_dims(x.astype(aj.float32), (1, 0, 2))[..., 8:]
        return heads @ aj.broadcast_to(w.astype(aj.float32), (24, 72, 200)) + 1

    actual, steps = run(gpu, project, "f32", x.astype(np.float16), w.astype(np.float16))
    np.testing.assert_array_equal(actual, x.transpose(1, 0, 2)[..., 8:] @ w + 1)
    assert ("block product" in steps) == has_block_products(gpu)


def test_a_softmax_follows_a_product_that_is_also_a_result(gpu, rng):
    a, b = whole_numbers(rng, 8400, 96), whole_numbers(rng, 333, 96)

    def classify(a, b):
        logits = a @ b.T / 8
        return logits, aj.nn.softmax(logits), aj.max(logits, axis=1)

    logits, weights, peaks = aj.jit(classify, device="cuda", precision="f16")(a, b)
    logits, weights, peaks = map(np.asarray, (logits, weights, peaks))
    np.testing.assert_array_equal(logits, a @ b.T / 8)
    np.testing.assert_array_equal(peaks, (a @ b.T / 8).max(1))
    np.testing.assert_allclose(weights, special.softmax(a @ b.T / 8, 1), rtol=1e-5)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
@pytest.mark.parametrize(("rows", "columns"), [(8192, 384), (25001, 72), (8301, 504), (16001, 264)])
def test_a_norm_runs_in_its_products_kernel(gpu, rng, precision, rows, columns):
    a, b = whole_numbers(rng, rows, 104) // 2, whole_numbers(rng, 104, columns) // 2
    residual, scale = rng.standard_normal((2, rows, columns), np.float32)

    def layer(a, b, residual, scale):
        return aj.nn.layer_norm(a @ b + residual, scale, scale, 1e-5)

    actual, steps = run(gpu, layer, precision, a, b, residual, scale[0])
    x = (a @ b + residual).astype(np.float64)
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(actual, (x + 1) * scale[0], rtol=1e-5, atol=1e-5)
    (product,) = (step for step in steps.splitlines() if " dot" in step)
    if has_block_products(gpu) and "132 multiprocessors" in gpu.abilities:
        assert "layer_norm" in product


@pytest.mark.parametrize("precision", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("queries", "keys", "width", "causal"),
    [(128, 128, 32, False), (77, 333, 40, False), (200, 200, 64, True), (130, 130, 128, True)],
)
def test_attention_over_many_heads(gpu, rng, precision, queries, keys, width, causal):
    q = whole_numbers(rng, 20, 8, queries, width) / 2
    k, v = whole_numbers(rng, 2, 20, 4, keys, width) / 2
    bias = rng.standard_normal((20, 1, 1, keys), np.float32)

    def attend(q, k, v, bias):
        return aj.nn.attention(q, k, v, bias=bias, causal=causal)

    actual, _ = run(gpu, attend, precision, q, k, v, bias)
    scores = q.astype(np.float64) @ k.repeat(2, 1).mT / np.sqrt(width) + bias
    if causal:
        scores = np.where(np.tri(queries, keys), scores, -np.inf)
    expected = special.softmax(scores, -1) @ v.repeat(2, 1)
    np.testing.assert_allclose(actual, expected, atol=2**-17 if precision == "f16" else 2**-13)


def test_erf_has_the_bits_that_it_has_on_the_cpu(gpu):
    """Its division takes a shorter way on the GPU."""
    x = np.arange(0, 2**32, 257, np.uint32).view(np.float32)
    x = np.concatenate([x[~np.isnan(x)], np.float32([np.inf, -np.inf, -0.0])])
    on_gpu, on_cpu = (np.asarray(aj.jit(aj.erf, device=device)(x)) for device in ("cuda", "cpu"))
    np.testing.assert_array_equal(on_gpu.view(np.uint32), on_cpu.view(np.uint32))
    assert np.isnan(np.asarray(aj.jit(aj.erf, device="cuda")(np.float32(np.nan))))
