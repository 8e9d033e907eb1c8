"""Quantised dtypes and their products, against the `gguf` package's decoding."""

import gguf
import numpy as np
import pytest

import adjoin as aj

FORMATS = [dtype for dtype in aj.DType if dtype.is_quantized]
# Where the halves of a block start, if not at its first byte.
SCALE_BYTES = {aj.q2_k: 80, aj.q3_k: 108, aj.q6_k: 208}
WITH_MINIMUM = {aj.q4_1, aj.q5_1, aj.q2_k, aj.q4_k, aj.q5_k}

every_format = pytest.mark.parametrize("dtype", FORMATS, ids=str)


def random_weight(rng, dtype, rows, blocks):
    """Random bits under finite scales, and what they stand for."""
    data = rng.integers(0, 256, (rows, blocks, dtype.size_bytes), np.uint8)
    first, count = SCALE_BYTES.get(dtype, 0), 1 + (dtype in WITH_MINIMUM)
    halves = rng.normal(0, 0.01, (rows, blocks, count)).astype(np.float16)
    data[..., first : first + 2 * count] = halves.view(np.uint8)
    data = data.reshape(rows, -1)
    kind = gguf.GGMLQuantizationType[dtype.value.upper()]
    return aj.from_blocks(data, dtype), gguf.quants.dequantize(data, kind)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual).view(np.uint32), expected.view(np.uint32))


@every_format
@pytest.mark.software_cases(3)
def test_dequantize_is_bit_for_bit(dtype, device, rng):
    weight, expected = random_weight(rng, dtype, 7, 3)
    assert (weight.shape, weight.dtype) == (expected.shape, dtype)
    assert_same_bits(aj.dequantize(aj.device_put(weight, device)), expected)


def test_a_known_block():
    block = np.float16([0.5, -3]).tobytes() + b"\x21" * 16
    weight = aj.from_blocks(np.frombuffer(block, np.uint8), aj.q4_1)
    assert aj.dequantize(weight).tolist() == [-2.5] * 16 + [-2] * 16


def activations(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def rounded(x, step=None):
    """`round_to_int8` in NumPy."""
    spans = x.reshape(-1, 32)
    steps = np.abs(spans).max(1, keepdims=True) / np.float32(127) if step is None else step
    steps = np.float32(steps)
    codes = np.round(spans / np.where(steps == 0, np.float32(1), steps))
    return (np.clip(codes, -127, 127) * steps).reshape(x.shape)


def assert_product(actual, x, matrix, addend=0):
    """Within a few roundings of the terms' size."""
    x, matrix = x.astype(np.float64), matrix.astype(np.float64)
    bound = 1e-6 * (np.abs(x) @ np.abs(matrix) + np.abs(addend))
    assert actual.shape == bound.shape
    np.testing.assert_array_less(np.abs(np.asarray(actual) - (x @ matrix + addend)), bound + 1e-30)


@every_format
@pytest.mark.parametrize(("rows", "columns"), [(1, 77), (3, 5), (13, 35)])
@pytest.mark.software_cases(2)
def test_products(dtype, rows, columns, device, rng):
    weight, matrix = random_weight(rng, dtype, columns, 11 if dtype.block_size == 32 else 2)
    x, bias = activations(rng, rows, matrix.shape[1]), activations(rng, columns)

    def layers(x):
        return [each @ aj.dequantize(weight).T + bias for each in (x, aj.round_to_int8(x))]

    exact, of_integers = aj.jit(layers, device=device)(x)
    assert_product(exact, x, matrix.T, bias)
    assert_product(of_integers, rounded(x), matrix.T, bias)
