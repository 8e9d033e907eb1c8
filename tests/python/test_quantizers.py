"""`quantize` against the gguf package, and `fake_quantize` against ONNX Runtime."""

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.helper import make_node

import adjoin as aj
from onnx_models import make_model, port, reference_outputs
from quantized_weights import kind_of

ROUNDED = [aj.q8_0, aj.q4_0, aj.q4_1, aj.q5_0, aj.q5_1]
# The root mean square error of llama.cpp's ggml_quantize_chunk, without an importance matrix, over
# that of the numbers, for the two samples of the test below.
LLAMA_CPP_ERRORS = {
    aj.q2_k: (0.29630, 0.34554),
    aj.q3_k: (0.15209, 0.18401),
    aj.q4_k: (0.07139, 0.08660),
    aj.q5_k: (0.03641, 0.04362),
    aj.q6_k: (0.01777, 0.02284),
}


def decoded(blocks):
    return gguf.quants.dequantize(np.asarray(aj.to_blocks(blocks)), kind_of(blocks.dtype))


def awkward_rows(rng):
    """Scales far apart, one sign, ties, constants and zeros."""
    rows = rng.standard_normal((12, 256)) * np.logspace(-9, 3, 12)[:, None]
    halves = rng.integers(-254, 255, 256) / 2
    halves[::32] = 127
    spike = np.eye(1, 256, 77)[0]
    others = [abs(rows[9]), -abs(rows[9]), halves, rng.integers(-8, 9, 256), spike, -spike]
    return np.vstack([rows, *others, *np.full((256, 3), [0, 1.5, -1.5]).T]).astype(np.float32)


@pytest.mark.parametrize("dtype", ROUNDED, ids=str)
def test_blocks_are_the_packages_bit_for_bit(dtype, rng):
    for x in (awkward_rows(rng), rng.standard_normal((3, 37, 96), np.float32)):
        blocks = aj.quantize(x, dtype)
        assert (blocks.shape, blocks.dtype) == (x.shape, dtype)
        assert_array_equal(aj.to_blocks(blocks), gguf.quants.quantize(x, kind_of(dtype)))


@pytest.mark.parametrize("dtype", LLAMA_CPP_ERRORS, ids=str)
def test_k_quants_are_as_accurate_as_those_of_llama_cpp(dtype):
    rng = np.random.default_rng(0)
    samples = rng.standard_normal((64, 512)), rng.standard_t(4, (64, 512))
    for x, error in zip(samples, LLAMA_CPP_ERRORS[dtype], strict=True):
        assert np.linalg.norm(decoded(aj.quantize(x, dtype)) - x) <= error * np.linalg.norm(x)


@pytest.mark.parametrize("dtype", LLAMA_CPP_ERRORS, ids=str)
def test_k_quants_of_awkward_numbers_are_within_a_step(dtype, rng):
    x = awkward_rows(rng)
    step = 2 * abs(x).max(axis=1) / (2 ** int(dtype.value[1]) - 1)
    # A scale is a half, and so is never finer than this.
    finest = 2.0**-24 * 2048
    assert (abs(decoded(aj.quantize(x, dtype)) - x).max(axis=1) <= 1.01 * step + finest).all()
    assert not decoded(aj.quantize(np.zeros(256), dtype)).any()


@pytest.mark.parametrize("dtype", LLAMA_CPP_ERRORS, ids=str)
@pytest.mark.parametrize("size", [1e-5, 1e-4])
def test_k_quants_whose_scales_are_subnormal_lose_little(size, dtype, rng):
    x = size * rng.standard_normal((16, 256))
    error = np.linalg.norm(decoded(aj.quantize(x, dtype)) - x)
    assert error <= 1.2 * LLAMA_CPP_ERRORS[dtype][0] * np.linalg.norm(x)


@pytest.mark.parametrize("source", [aj.float16, aj.bfloat16, aj.float64], ids=str)
def test_any_float_in_any_layout(source, rng):
    x = rng.standard_normal((64, 5)).astype(source).T
    expected = gguf.quants.quantize(np.ascontiguousarray(x, np.float32), kind_of(aj.q4_0))
    assert_array_equal(aj.to_blocks(aj.quantize(x, "int4")), expected)
    assert aj.quantize(x[:0], "int8").shape == (0, 64)


@pytest.mark.parametrize("dtype", [aj.q8_0, aj.q4_1, aj.q3_k, aj.q4_k], ids=str)
@pytest.mark.parametrize("number", [np.nan, -np.inf, 3e38, 1e9])
def test_a_number_that_no_block_holds_is_refused(number, dtype):
    x = np.ones((9, 256), np.float32)
    x[2, 0] = x[8, 5] = number
    with pytest.raises(aj.FloatingPointError, match=rf"from number 512 .* {dtype}"):
        aj.quantize(x, dtype)


def test_mistakes():
    with pytest.raises(aj.ShapeError, match=r"multiple of 256, got f64\[256, 32\]"):
        aj.quantize(np.ones((256, 32)), aj.q4_k)
    for x, dtype in [(np.ones(32, int), aj.q8_0), (np.ones(32), aj.float16)]:
        with pytest.raises(aj.DTypeError, match="expected floats and a quantised dtype"):
            aj.quantize(x, dtype)
    with pytest.raises(aj.Error, match="fake_quantize"):
        aj.jit(lambda x: aj.quantize(x, "int8"))(np.ones(32))
    with pytest.raises(aj.ShapeError, match="one scale or an axis"):
        aj.fake_quantize(np.ones((2, 3)), np.ones(3))
    with pytest.raises(aj.ShapeError, match="zero point for each place on axis 0"):
        aj.fake_quantize(np.ones((2, 3)), np.ones(2), np.ones(3), axis=0)
    with pytest.raises(aj.ArgumentError, match="quant_min <= quant_max"):
        aj.fake_quantize(np.ones(3), 1, 0, 5, 4)


@pytest.mark.software_cases(1)
@pytest.mark.parametrize("integers", [np.int8, np.uint8])
@pytest.mark.parametrize("axis", [None, 0, -2])
def test_fake_quantize_is_onnxs_round_trip(axis, integers, device, rng):
    x = (rng.integers(-700, 700, (3, 5, 37)) / 8).astype(np.float32)
    shape = () if axis is None else x.shape[axis]
    limits = np.iinfo(integers)
    # Division by a power of two is exact on every device, and makes ties.
    scale = np.float32(2.0 ** rng.integers(-2, 1, shape))
    zero = rng.integers(limits.min, limits.max, shape, integers)
    nodes = [
        make_node("QuantizeLinear", ["x", "s", "z"], ["q"], axis=axis or 0),
        make_node("DequantizeLinear", ["q", "s", "z"], ["y"], axis=axis or 0),
    ]
    model = make_model(nodes, [port("x", x.shape)], [port("y", x.shape)], {"s": scale, "z": zero})
    rounded = aj.jit(
        lambda x: aj.fake_quantize(x, scale, zero, limits.min, limits.max, axis=axis), device=device
    )
    assert_array_equal(rounded(x), reference_outputs(model, {"x": x})[0], strict=True)


def test_a_channel_of_zeros_may_have_the_scale_zero():
    x = np.float32([[0, 0], [127, -3]])
    scale = abs(x).max(axis=1) / 127
    assert_array_equal(aj.fake_quantize(x, scale, axis=0), x)
    slopes = aj.grad(lambda both: aj.sum(aj.fake_quantize(*both, axis=0)))((x, scale))
    assert_array_equal(slopes[0], np.ones_like(x))
    assert_array_equal(slopes[1], [0, 0])


def test_derivatives_pass_straight_through_within_the_range(rng):
    x = 3 * rng.standard_normal((4, 37), np.float32)
    x[0, :2] = np.inf, -np.inf
    scale = np.float32([0.3, 0.7, 0.1, 2])
    weights = rng.standard_normal(x.shape, np.float32)

    def rounded(x, scale):
        return aj.fake_quantize(x, scale, 2, -8, 7, axis=0)

    steps = x / scale[:, None]
    code = np.clip(np.round(steps) + 2, -8, 7)
    inside = code == np.round(steps) + 2
    d_x, d_scale = aj.grad(lambda *both: aj.sum(weights * rounded(*both)), (0, 1))(x, scale)
    assert_array_equal(rounded(x, scale), (code - 2) * scale[:, None])
    assert_array_equal(d_x, weights * inside)
    assert_array_equal(aj.jvp(lambda x: rounded(x, scale), (x,), (weights,))[1], weights * inside)
    # Esser and others' learned step size.
    assert_allclose(d_scale, (weights * (code - 2 - np.where(inside, steps, 0))).sum(1), 1e-5, 1e-5)
    assert np.isnan(float(aj.fake_quantize(np.nan, 0.5)))
