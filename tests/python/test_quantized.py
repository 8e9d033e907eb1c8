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
